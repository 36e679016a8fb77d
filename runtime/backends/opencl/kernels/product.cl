// Convolutions and matrix products. A work item keeps a tile of ROWS pixels by 8 columns in
// registers. The program is built for floats, and with BYTES for exact integer sums.
//
// With LOCAL, a group's work items form a square of SIDE by SIDE tiles. They copy DEEP steps of both
// operands into local memory, so that each value is fetched from the device's memory once for all.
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
typedef int Sum;
typedef int8 Sums;
// Flipping the top bit makes a signed code unsigned, and 128 larger.
#define FLIP(x) (x.type == SCALAR_INT8 ? 128 : 0)
#define VALUE(code) (((int)(code) ^ FLIP(x)) - (x.zero_point + FLIP(x)))
#define VALUES(codes) ((convert_int8(codes) ^ FLIP(x)) - (x.zero_point + FLIP(x)))
#define WEIGHTS(codes) ((convert_int8(codes) ^ FLIP(weights)) - weight_zero)
#define ACCUMULATE(sums, a, b) sums += (a) * (b)
#else
typedef float Stored;
typedef float8 Panel;
typedef float Sum;
typedef float8 Sums;
#define VALUE(value) (value)
#define VALUES(values) (values)
#define WEIGHTS(values) (values)
#define ACCUMULATE(sums, a, b) sums = mad(a, b, sums)
#endif

#define EACH_ROW    \
  _Pragma("unroll") \
  for (int r = 0; r < ROWS; r++)
#define BY_COLUMN(type, x) vload8(panel, ELEMENTS(type, x) + group * x.strides[0])

#define DEEP (2 * SIDE)

// What lies after the last column may be another tensor, which this launch is writing.
Panel load_panel(global const Stored* values, int width) {
  if (width >= 8) return vload8(0, values);
  Stored lanes[8];
  for (int lane = 0; lane < 8; lane++) lanes[lane] = lane < width ? values[lane] : 0;
  return vload8(0, lanes);
}

// In a depthwise product there is one group, and each column reads its own channel.
kernel void product(int count, TENSOR(y), TENSOR(x), TENSOR(weights), TENSOR(blank), TENSOR(bias),
#ifdef BYTES
                    TENSOR(multipliers), TENSOR(zero_points),
#endif
                    int depthwise, int pixels, int depth, int columns, int2 size, int2 output_size,
                    int2 taps, int2 strides, int2 dilations, int2 pads) {
  int panels = (columns + 7) / 8, tiles = (pixels + ROWS - 1) / ROWS;
#ifdef LOCAL
  local Sum near_x[DEEP][SIDE * ROWS + 1];  // the odd length spreads a column over the banks
  local Sums near_weights[DEEP][SIDE];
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
  Sums sums[ROWS];
  EACH_ROW {
    int image = min(first_pixel + r, pixels - 1);
    int column = next_coordinate(&image, output_size.y);
    int row = next_coordinate(&image, output_size.x);
    corners[r] = (int2)(row, column) * strides - pads;
    images[r] = image * x.strides[0] + group * x.strides[3] + (depthwise ? panel * 8 : 0);
    targets[r] = image * y.strides[0] + row * y.strides[1] + column * y.strides[2];
    sums[r] = 0;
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
      for (int start = 0; start < depth; start += DEEP) {
        int steps = min(DEEP, depth - start);
        for (int k = across; k < steps; k += SIDE)
          EACH_ROW near_x[k][down * ROWS + r] = VALUE(seen[r][start + k]);
        for (int k = down; k < steps; k += SIDE)
          near_weights[k][across] = WEIGHTS(load_panel(tap + (start + k) * weights.strides[4], width));
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < steps; k++) {
          Sums factors = near_weights[k][across];
          EACH_ROW ACCUMULATE(sums[r], (Sums)near_x[k][down * ROWS + r], factors);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
      }
#else
      if (depthwise) {
        Sums factors = WEIGHTS(vload8(0, tap));
        EACH_ROW ACCUMULATE(sums[r], VALUES(load_panel(seen[r], width)), factors);
        continue;
      }
      for (int k = 0; k < depth; k++, tap += weights.strides[4]) {
        Sums factors = WEIGHTS(load_panel(tap, width));
        EACH_ROW ACCUMULATE(sums[r], (Sums)VALUE(seen[r][k]), factors);
      }
#endif
    }
  }

  global Stored* tile = ELEMENTS(Stored, y) + group * y.strides[3] + panel * 8;
  EACH_ROW {
    if (first_pixel + r >= pixels) continue;
    Sums total = sums[r] + BY_COLUMN(Sum, bias);
#ifdef BYTES
    // Here y's bounds are codes.
    float8 codes =
        rint(convert_float8(total) * BY_COLUMN(float, multipliers)) + (float)y.zero_point;
    uchar8 results = convert_uchar8(convert_int8(fmin(fmax(codes, y.low), y.high)) & 255);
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
