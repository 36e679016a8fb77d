// Gives every kernel its entry macro, and the helpers that split work into tiles.
//
// Kernels are compiled once for each instruction set, in the namespace NNCLI_ISA. They must not
// call inline functions of the standard library, whose copies the linker would merge across sets.
#pragma once

#include "../simd/simd.h"
#include "arguments.h"

// Defines a kernel that workloads name. Its body sees `args`, `context` and `tile`.
#define NNCLI_KERNEL(name, Args)                                                     \
  static void name##_body(const Args&, const Context&, Tile);                        \
  void name(const void* args, const Context& context, Tile tile) {                   \
    name##_body(*static_cast<const Args*>(args), context, tile);                     \
  }                                                                                  \
  static void name##_body(const Args& args, [[maybe_unused]] const Context& context, \
                          [[maybe_unused]] Tile tile)

namespace nncli {

struct Range {
  int64_t begin, end;
  NNCLI_INLINE int64_t size() const { return end - begin; }
};

}  // namespace nncli

// A set that differs from its base only in its 8-bit dot products borrows these from the base.
namespace NNCLI_BASE {

using namespace nncli;

// Applies a unary function to strided rows. `to` may be `from`. It is in activation.cpp.
void activate(Activation, float* to, const float* from, int64_t rows, int64_t columns,
              int64_t stride);

// Writes [rows, columns] from a column-major source. It is in copy.cpp.
void transpose_floats(float* to, int64_t row_stride, const float* from, int64_t column_stride,
                      int64_t rows, int64_t columns);

// Writes dense [rows, columns] from elements of `size` bytes at these strides. It is in copy.cpp.
void copy_block(int64_t size, void* to, const void* from, int64_t rows, int64_t columns,
                int64_t down, int64_t across);

// Computes some output rows, the first of which goes to `y`. It is in depthwise.cpp.
void depthwise_rows(const DepthwiseArgs&, const float* image, Range rows, float* y, char* scratch);

// These quantize to and dequantize from 8-bit values in storage form. They are in quantize.cpp.
void quantize_values(uint8_t* y, const float* x, int64_t size, float scale, QuantizedRange);
void dequantize_values(float* y, const uint8_t* x, int64_t size, float scale, int32_t zero_point);

// Writes e^(beta (x - max)) for each value, and returns their sum. It is in softmax.cpp.
float exponentiate(float* to, const float* from, int64_t length, float beta);

}  // namespace NNCLI_BASE

namespace NNCLI_ISA {

using namespace nncli;
using NNCLI_BASE::depthwise_rows;

constexpr float kInfinity = __builtin_inff();

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

constexpr int bytes_of(Type type) {
  switch (type) {
    case Type::BOOL:
    case Type::UINT8:
    case Type::INT8: return 1;
    case Type::UINT32:
    case Type::INT32:
    case Type::FLOAT32: return 4;
    case Type::UINT64:
    case Type::INT64:
    case Type::FLOAT64: return 8;
    default: return 2;
  }
}

// Calls body(T()) for the unsigned type of that many bytes.
template <class Body>
NNCLI_INLINE void with_width(int64_t bytes, Body body) {
  switch (bytes) {
    case 1: return body(uint8_t());
    case 2: return body(uint16_t());
    case 4: return body(uint32_t());
    default: return body(uint64_t());
  }
}

// Returns a tile's share of `count` items, cut at multiples of `unit`.
inline Range share(int64_t count, Tile tile, int64_t unit = 1) {
  if (tile.count == 1) return {0, count};
  const int64_t units = divide_up(count, unit);
  return {lesser(units * tile.index / tile.count * unit, count),
          lesser(units * (tile.index + 1) / tile.count * unit, count)};
}

// Calls body(image, rows) for bands of at most `band` rows. The rows are counted through a batch of
// images, and no band crosses from one image to the next.
template <class Body>
NNCLI_INLINE void for_bands(Range rows, int64_t height, int64_t band, Body body) {
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t image = row < height ? 0 : row / height, top = row - image * height;
    const int64_t count = lesser(band, lesser(height - top, rows.end - row));
    body(image, Range{top, top + count});
    row += count;
  }
}

// Returns the taps of a window that fall inside an axis, when tap 0 is at `start`.
inline Range taps_inside(int64_t start, int64_t taps, int64_t dilation, int64_t size) {
  if (dilation == 1) return {greater<int64_t>(-start, 0), lesser(taps, size - start)};
  return {start < 0 ? divide_up(-start, dilation) : 0,
          start < size ? lesser(taps, divide_up(size - start, dilation)) : 0};
}

// Sets each operand's offset for an iteration of the first `rank` loops.
inline void locate(const Loops& loops, int64_t rank, int64_t position,
                   int64_t (&offsets)[kMaxOperands]) {
  for (int64_t& offset : offsets) offset = 0;
  for (int64_t axis = rank - 1; axis >= 0 && position; --axis) {
    const int64_t index = position % loops.sizes[axis];
    position /= loops.sizes[axis];
    for (int i = 0; i < kMaxOperands; ++i) offsets[i] += index * loops.strides[i][axis];
  }
}

inline int64_t iterations(const Loops& loops, int64_t rank) {
  int64_t count = 1;
  for (int64_t axis = 0; axis < rank; ++axis) count *= loops.sizes[axis];
  return count;
}

// A sheet is the two innermost loops of a nest, or a part of them.
struct Sheet {
  int64_t rows, columns;
  int64_t offsets[kMaxOperands], row_strides[kMaxOperands], column_strides[kMaxOperands];
};

// Calls body(sheet) over a tile's share of a nest of at least two loops. The tiles split the rows,
// or the columns if there are too few rows to go round.
template <class Body>
NNCLI_INLINE void for_sheets(const Loops& loops, Tile tile, Body body) {
  const int64_t row_axis = loops.rank - 2, column_axis = loops.rank - 1;
  const int64_t height = loops.sizes[row_axis], all_rows = iterations(loops, column_axis);
  const bool by_column = all_rows < 4 * tile.count;
  const int64_t width = loops.sizes[column_axis];
  const Range columns = by_column ? share(width, tile, 64) : Range{0, width};
  if (!columns.size()) return;
  for_bands(by_column ? Range{0, all_rows} : share(all_rows, tile), height, height,
            [&](int64_t outer, Range rows) {
              Sheet sheet;
              sheet.rows = rows.size();
              sheet.columns = columns.size();
              locate(loops, row_axis, outer, sheet.offsets);
              for (int i = 0; i < kMaxOperands; ++i) {
                sheet.row_strides[i] = loops.strides[i][row_axis];
                sheet.column_strides[i] = loops.strides[i][column_axis];
                sheet.offsets[i] +=
                    rows.begin * sheet.row_strides[i] + columns.begin * sheet.column_strides[i];
              }
              body(sheet);
            });
}

// This rounds values that are already scaled, adds the zero point, clamps, and packs them as bytes.
struct Quantizer {
  Floats ceiling;
  Bytes floor;
  int zero_point;

  NNCLI_INLINE explicit Quantizer(QuantizedRange range)
      : ceiling(splat(float(range.high - range.zero_point))),
        floor(splat(uint8_t(range.low))),
        zero_point(range.zero_point) {}

  NNCLI_INLINE Ints round(Floats v) const { return round_to_ints(lesser(ceiling, v)); }
  NNCLI_INLINE Bytes pack(const Ints (&v)[4]) const {
    return greater(floor, narrow(v[0], v[1], v[2], v[3], zero_point));
  }
  NNCLI_INLINE Bytes pack_interleaved(const Ints (&v)[4]) const {
    return greater(floor, narrow_interleaved(v[0], v[1], v[2], v[3], zero_point));
  }

  // Stores `size` quantized values, given scaled(start, count) for each vector.
  template <class Scaled>
  NNCLI_INLINE void quantize_values(uint8_t* to, int64_t size, Scaled scaled) const {
    for_vectors<kBytes>(size, [&](int64_t at, int64_t count) NNCLI_INLINE_LAMBDA {
      Ints rounded[4] = {};
      NNCLI_UNROLL
      for (int i = 0; i < 4; ++i)
        if (count > i * kLanes) rounded[i] = round(scaled(at + i * kLanes, count - i * kLanes));
      store(to + at, pack(rounded), count);
    });
  }
};

inline void activate(const Epilogue& epilogue, float* y, int64_t rows, int64_t columns,
                     int64_t stride) {
  for (int i = 0; i < epilogue.activation_count; ++i)
    NNCLI_BASE::activate(epilogue.activations[i], y, y, rows, columns, stride);
}

// Computes some output rows, the first of which goes to `y`. It is in depthwise_int8.cpp.
void depthwise_rows(const DepthwiseArgs&, const uint8_t* image, Range rows, uint8_t* y,
                    char* scratch);

}  // namespace NNCLI_ISA
