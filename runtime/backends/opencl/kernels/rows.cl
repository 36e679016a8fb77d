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

// Gives every item the fold of all the members' parts.
float fold_row(int reduction, float part, int row_items, local float* shared) {
  shared[get_local_id(0)] = part;
  barrier(CLK_LOCAL_MEM_FENCE);
  local float* parts = shared + get_local_id(0) / row_items * row_items;
  float total = parts[0];
  for (int i = 1; i < row_items; i++) total = fold(reduction, total, parts[i]);
  barrier(CLK_LOCAL_MEM_FENCE);
  return total;
}

// Kahan's sum, in x, with what rounding has lost in y. An infinite sum has lost nothing.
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

kernel void softmax(int count, int row_items, int length, int inner, TENSOR(y), TENSOR(x), float beta,
                    int logarithm) {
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
  // The mean's own rounding shows where the values differ little beside their size.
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
