// Reductions along the middle axis of [outer, length, inner]. A set of neighbouring work items
// shares each row. Spare work items have an empty row, since all must reach the barriers.

#define LOCATE_ROW                                                      \
  local float shared[GROUP];                                           \
  int row = get_global_id(0) / row_items, item = get_global_id(0) % row_items; \
  int end = get_global_id(0) < count ? length : 0;
#define EACH(i) for (int i = item; i < end; i += row_items)
#define AT(x, i) (row / inner * x.strides[0] + (i) * x.strides[1] + row % inner * x.strides[2])

float neutral(int reduction) {
  if (reduction == REDUCTION_MAX) return -INFINITY;
  if (reduction == REDUCTION_MIN) return INFINITY;
  return reduction == REDUCTION_PRODUCT ? 1 : 0;
}

float fold(int reduction, float a, float b) {
  if (reduction == REDUCTION_MAX) return larger(a, b);
  if (reduction == REDUCTION_MIN) return smaller(a, b);
  return reduction == REDUCTION_PRODUCT ? a * b : a + b;
}

// Give every work item of a row the fold of all their parts.
float fold_row(int reduction, float part, int row_items, local float* shared) {
  shared[get_local_id(0)] = part;
  barrier(CLK_LOCAL_MEM_FENCE);
  local float* parts = shared + get_local_id(0) / row_items * row_items;
  float total = parts[0];
  for (int i = 1; i < row_items; i++) total = fold(reduction, total, parts[i]);
  barrier(CLK_LOCAL_MEM_FENCE);
  return total;
}

// Add to a Kahan sum, which is in x, with what rounding has lost in y. An infinite sum has lost
// nothing.
float2 add(float2 sum, float value) {
  float corrected = value - sum.y, total = sum.x + corrected;
  return (float2)(total, isfinite(total) ? (total - sum.x) - corrected : 0);
}

kernel void reduce(int count, int row_items, int length, int inner, TENSOR(y), TENSOR(x),
                   int reduction) {
  LOCATE_ROW
  bool sums = reduction == REDUCTION_SUM || reduction == REDUCTION_MEAN;
  float2 part = (float2)(neutral(reduction), 0);
  EACH(i) {
    float value = LOAD(x, AT(x, i));
    part = sums ? add(part, value) : (float2)(fold(reduction, part.x, value), 0);
  }
  float total = fold_row(reduction, part.x, row_items, shared);
  if (end && !item) STORE(y, row, reduction == REDUCTION_MEAN ? total / length : total);
}

kernel void softmax(int count, int row_items, int length, int inner, TENSOR(y), TENSOR(x),
                    float beta, int logarithm) {
  LOCATE_ROW
  float largest = -INFINITY;
  EACH(i) largest = larger(largest, LOAD(x, AT(x, i)) * beta);
  largest = fold_row(REDUCTION_MAX, largest, row_items, shared);
  float2 part = 0;
  EACH(i) part = add(part, exp(LOAD(x, AT(x, i)) * beta - largest));
  float total = fold_row(REDUCTION_SUM, part.x, row_items, shared);
  EACH(i) {
    float shifted = LOAD(x, AT(x, i)) * beta - largest;
    STORE(y, AT(y, i), logarithm ? shifted - log(total) : exp(shifted) / total);
  }
}

kernel void normalize_rows(int count, int row_items, int length, int inner, TENSOR(y), TENSOR(x),
                           float epsilon, int center) {
  LOCATE_ROW
  float2 part = 0;
  EACH(i) part = add(part, center ? LOAD(x, AT(x, i)) : 0);
  float mean = fold_row(REDUCTION_SUM, part.x, row_items, shared) / length;
  part = 0;
  // The mean's scores rounding shows where the values differ little beside their size.
  EACH(i) part = add(part, center ? LOAD(x, AT(x, i)) - mean : 0);
  float rest = fold_row(REDUCTION_SUM, part.x, row_items, shared) / length;
  part = 0;
  EACH(i) {
    float deviation = LOAD(x, AT(x, i)) - mean - rest;
    part = add(part, deviation * deviation);
  }
  float spread = sqrt(fold_row(REDUCTION_SUM, part.x, row_items, shared) / length + epsilon);
  EACH(i) STORE(y, AT(y, i), (LOAD(x, AT(x, i)) - mean - rest) / spread);
}

// A row is one query against a cache of `length` positions, of which it sees those from `oldest` up
// to `newest`. The tensors are [batch, heads, time, size]; y and the scratch `shares` are dense.
kernel void attend(int count, int row_items, int length, TENSOR(y), TENSOR(query), TENSOR(key),
                   TENSOR(value), TENSOR(lengths), TENSOR(sinks), TENSOR(shares), int heads,
                   int groups, int steps, int size, int value_size, int window, float scale,
                   float softcap) {
  LOCATE_ROW
  bool is_spare = get_global_id(0) >= count;
  int batch = is_spare ? 0 : row;
  int step = next_coordinate(&batch, steps);
  int head = next_coordinate(&batch, heads), group = head / (heads / groups);
  int filled = clamp(LOAD_INTEGER(lengths, batch), 0L, (long)end);
  int newest = max(filled - steps, 0) + step, oldest = max(newest - window + 1, 0);
  int seen_end = min(newest + 1, filled);
#define EACH_SEEN(i) for (int i = oldest + item; i < seen_end; i += row_items)
#define HEAD(x, h, time, i) \
  LOAD(x, batch * x.strides[0] + h * x.strides[1] + time * x.strides[2] + i * x.strides[3])
  global float* scores = ELEMENTS(float, shares) + (is_spare ? 0 : row * length);
  float sink = LOAD(sinks, head * sinks.strides[0]), largest = larger(sink, -MAXFLOAT);
  EACH_SEEN(i) {
    float score = 0;
    for (int k = 0; k < size; k++) score += HEAD(query, head, step, k) * HEAD(key, group, i, k);
    scores[i] = softcap != 0 ? tanh(score * scale / softcap) * softcap : score * scale;
    largest = larger(largest, scores[i]);
  }
  largest = fold_row(REDUCTION_MAX, largest, row_items, shared);
  float2 part = 0;
  EACH_SEEN(i) part = add(part, scores[i] = exp(scores[i] - largest));
  float total = fold_row(REDUCTION_SUM, part.x, row_items, shared) + exp(sink - largest);
  barrier(CLK_GLOBAL_MEM_FENCE);
  for (int k = item; k < value_size && !is_spare; k += row_items) {
    float sum = 0;
    for (int i = oldest; i < seen_end; i++) sum += scores[i] * HEAD(value, group, i, k);
    STORE(y, row * value_size + k, total == 0 ? 0 : sum / total);
  }
}
