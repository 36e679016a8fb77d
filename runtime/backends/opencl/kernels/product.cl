// An implicit GEMM for convolutions and matmuls. Each work item is a microkernel that keeps ROWS
// pixels by 8 columns of accumulators in registers, and reads its windows through a pointer to each
// pixel. The program is built for floats, and with BYTES for int8 and uint8, which accumulate
// exactly in int32.
//
// With LOCAL, a work group computes a square of SIDE by SIDE tiles. It copies K_BLOCK k-steps of
// both operands into local memory, so that each value is fetched from global memory once for all.
//
//   x        [batch, height, width, group], each a dense run of `depth` values
//   y        [batch, height, width, group], each a dense run of `columns` values
//   weights  [group, panel, tap row, tap column, depth], each a dense run of 8 columns
//   blank    a run of real zeros, which stands in for a pixel in the padding
//   bias, and for bytes the multipliers and the weights' zero points: [group, column]
//
// The last three may be read past their ends, where their buffers have room for that.

#ifdef BYTES
typedef uchar Stored;
typedef uchar8 Panel;
typedef int Accumulator;
typedef int8 Accumulators;
// Flipping the top bit makes an int8 value unsigned, and 128 larger.
#define FLIP(x) (x.type == SCALAR_INT8 ? 128 : 0)
#define VALUE(stored) (((int)(stored) ^ FLIP(x)) - (x.zero_point + FLIP(x)))
#define VALUES(stored) ((convert_int8(stored) ^ FLIP(x)) - (x.zero_point + FLIP(x)))
#define WEIGHTS(stored) ((convert_int8(stored) ^ FLIP(weights)) - weight_zero)
#define ACCUMULATE(acc, a, b) acc += (a) * (b)
#else
typedef float Stored;
typedef float8 Panel;
typedef float Accumulator;
typedef float8 Accumulators;
#define VALUE(value) (value)
#define VALUES(values) (values)
#define WEIGHTS(values) (values)
#define ACCUMULATE(acc, a, b) acc = mad(a, b, acc)
#endif

#define EACH_ROW    \
  _Pragma("unroll") \
  for (int r = 0; r < ROWS; r++)
#define BY_COLUMN(type, x) vload8(panel, ELEMENTS(type, x) + group * x.strides[0])

#define K_BLOCK (2 * SIDE)

// What lies after the last column may be another tensor, which this launch is writing.
Panel load_panel(global const Stored* values, int width) {
  if (width >= 8) return vload8(0, values);
  Stored lanes[8];
  for (int lane = 0; lane < 8; lane++) lanes[lane] = lane < width ? values[lane] : 0;
  return vload8(0, lanes);
}

// In a depthwise convolution there is one group, and each column reads its own channel.
kernel void product(int count, TENSOR(y), TENSOR(x), TENSOR(weights), TENSOR(blank), TENSOR(bias),
#ifdef BYTES
                    TENSOR(multipliers), TENSOR(zero_points),
#endif
                    int depthwise, int pixels, int depth, int columns, int2 size, int2 output_size,
                    int2 taps, int2 strides, int2 dilations, int2 pads) {
  int panels = (columns + 7) / 8, tiles = (pixels + ROWS - 1) / ROWS;
#ifdef LOCAL
  local Accumulator local_x[K_BLOCK][SIDE * ROWS + 1];  // An odd length avoids bank conflicts.
  local Accumulators local_weights[K_BLOCK][SIDE];
  int across = get_local_id(0) % SIDE, down = get_local_id(0) / SIDE, index = get_group_id(0);
  int panel = next_coordinate(&index, (panels + SIDE - 1) / SIDE) * SIDE + across;
  int first_pixel = (next_coordinate(&index, (tiles + SIDE - 1) / SIDE) * SIDE + down) * ROWS;
#else
  int index = get_global_id(0);
  if (index >= count) return;
  int panel = next_coordinate(&index, panels);
  int first_pixel = next_coordinate(&index, tiles) * ROWS;
#endif
  // A spare work item has no width, but copies its share and reaches the barriers.
  int group = index, width = columns - panel * 8;
  panel = min(panel, panels - 1);
#ifdef BYTES
  int8 weight_zero = BY_COLUMN(int, zero_points) + FLIP(weights);
#endif

  int2 corners[ROWS];
  int images[ROWS], targets[ROWS];
  Accumulators acc[ROWS];
  EACH_ROW {
    int image = min(first_pixel + r, pixels - 1);
    int column = next_coordinate(&image, output_size.y);
    int row = next_coordinate(&image, output_size.x);
    corners[r] = (int2)(row, column) * strides - pads;
    images[r] = image * x.strides[0] + group * x.strides[3] + (depthwise ? panel * 8 : 0);
    targets[r] = image * y.strides[0] + row * y.strides[1] + column * y.strides[2];
    acc[r] = 0;
  }

  global const Stored* filter =
      ELEMENTS(Stored, weights) + group * weights.strides[0] + panel * weights.strides[1];
  for (int i = 0; i < taps.x; i++) {
    for (int j = 0; j < taps.y; j++) {
      global const Stored* tap = filter + i * weights.strides[2] + j * weights.strides[3];
      global const Stored* seen[ROWS];
      EACH_ROW {
        int2 at = corners[r] + (int2)(i, j) * dilations;
        seen[r] = within(at, 0, size)
                      ? ELEMENTS(Stored, x) + images[r] + at.x * x.strides[1] + at.y * x.strides[2]
                      : ELEMENTS(Stored, blank);
      }
#ifdef LOCAL
      for (int start = 0; start < depth; start += K_BLOCK) {
        int steps = min(K_BLOCK, depth - start);
        for (int k = across; k < steps; k += SIDE)
          EACH_ROW local_x[k][down * ROWS + r] = VALUE(seen[r][start + k]);
        for (int k = down; k < steps; k += SIDE)
          local_weights[k][across] =
              WEIGHTS(load_panel(tap + (start + k) * weights.strides[4], width));
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < steps; k++) {
          Accumulators factors = local_weights[k][across];
          EACH_ROW ACCUMULATE(acc[r], (Accumulators)local_x[k][down * ROWS + r], factors);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
      }
#else
      if (depthwise) {
        Accumulators factors = WEIGHTS(vload8(0, tap));
        EACH_ROW ACCUMULATE(acc[r], VALUES(load_panel(seen[r], width)), factors);
        continue;
      }
      for (int k = 0; k < depth; k++, tap += weights.strides[4]) {
        Accumulators factors = WEIGHTS(load_panel(tap, width));
        EACH_ROW ACCUMULATE(acc[r], (Accumulators)VALUE(seen[r][k]), factors);
      }
#endif
    }
  }

  global Stored* tile = ELEMENTS(Stored, y) + group * y.strides[3] + panel * 8;
  EACH_ROW {
    if (first_pixel + r >= pixels) continue;
    Accumulators total = acc[r] + BY_COLUMN(Accumulator, bias);
#ifdef BYTES
    // Here y's bounds are quantized values.
    float8 stored =
        rint(convert_float8(total) * BY_COLUMN(float, multipliers)) + (float)y.zero_point;
    uchar8 results = convert_uchar8(convert_int8(fmin(fmax(stored, y.low), y.high)) & 255);
#else
    float8 raised = select(total, (float8)y.low, total < y.low);
    float8 results = select(raised, (float8)y.high, raised > y.high);
#endif
    if (width >= 8) {
      vstore8(results, 0, tile + targets[r]);
    } else {
      Stored lanes[8];
      vstore8(results, 0, lanes);
      for (int lane = 0; lane < width; lane++) tile[targets[r] + lane] = lanes[lane];
    }
  }
}
