// Copies between any two strided layouts. Every view that must become dense passes through here.
//
// The planner orders the loops so that the last two show the kind of copy: contiguous rows, a fill,
// or a transposition. Each of those has a vectorized path.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

// Interleaves a few planes into channels, as for an image. The compiler vectorizes this.
template <int Planes, class T>
void interleave_planes(T* __restrict to, const T* __restrict from, int64_t plane, int64_t rows) {
  for (int64_t row = 0; row < rows; ++row)
    for (int i = 0; i < Planes; ++i) to[row * Planes + i] = from[i * plane + row];
}

template <class T>
void copy_sheet(const Sheet sheet, T* to, const T* from) {
  const int64_t to_row = sheet.row_strides[0], from_row = sheet.row_strides[1];
  const int64_t to_step = sheet.column_strides[0], from_step = sheet.column_strides[1];
  if (to_step == 1 && from_row == 1 && from_step != 1 && from_step != 0) {
    if (sheet.columns == 3 && to_row == 3)
      return interleave_planes<3>(to, from, from_step, sheet.rows);
    if (sheet.columns == 2 && to_row == 2)
      return interleave_planes<2>(to, from, from_step, sheet.rows);
    if constexpr (sizeof(T) == 4) {
      if (sheet.columns > 3 && sheet.rows > 3)
        return transpose_floats((float*)to, to_row, (const float*)from, from_step, sheet.rows,
                                sheet.columns);
    }
  }
  for (int64_t row = 0; row < sheet.rows; ++row, to += to_row, from += from_row) {
    if (to_step == 1 && from_step == 1) {
      copy_bytes((uint8_t*)to, (const uint8_t*)from, sheet.columns * sizeof(T));
    } else if (to_step == 1 && from_step == 0) {
      typedef T Repeated __attribute__((vector_size(kBytes)));
      const Bytes value = (Bytes)(Repeated{} + load_as<T>(from));
      for_vectors<kBytes>(sheet.columns * sizeof(T),
                          [&](int64_t at, int64_t n) { store((uint8_t*)to + at, value, n); });
    } else {
      for (int64_t i = 0; i < sheet.columns; ++i)
        std::memcpy(to + i * to_step, from + i * from_step, sizeof(T));
    }
  }
}

template <class T>
void copy_all(const ElementwiseArgs& args, const Context& context, Tile tile) {
  for_sheets(args.loops, tile, [&](const Sheet& sheet) {
    copy_sheet(sheet, context.at<T>(args.operands[0]) + sheet.offsets[0],
               context.at<T>(args.operands[1]) + sheet.offsets[1]);
  });
}

}  // namespace

static NNCLI_INLINE void transpose_square(float* to, int64_t row_stride, const float* from,
                                          int64_t column_stride, int64_t rows, int64_t columns) {
  Floats block[kLanes];
  NNCLI_UNROLL
  for (int i = 0; i < kLanes; ++i)
    block[i] = i < columns ? load(from + i * column_stride, rows) : Floats{};
  transpose(block);
  NNCLI_UNROLL
  for (int i = 0; i < kLanes; ++i)
    if (i < rows) store(to + i * row_stride, block[i], columns);
}

// Whole cache lines are read at once, since planes often map to the same cache sets.
void transpose_floats(float* to, int64_t row_stride, const float* from, int64_t column_stride,
                      int64_t rows, int64_t columns) {
  constexpr int64_t kLine = 16;
  for (int64_t first = 0; first < rows; first += kLine)
    for (int64_t column = 0; column < columns; column += kLanes)
      for (int64_t row = first; row < lesser(first + kLine, rows); row += kLanes) {
        float* target = to + row * row_stride + column;
        const float* source = from + column * column_stride + row;
        if (row + kLanes <= rows && column + kLanes <= columns)
          transpose_square(target, row_stride, source, column_stride, kLanes, kLanes);
        else
          transpose_square(target, row_stride, source, column_stride, rows - row, columns - column);
      }
}

void copy_block(int64_t size, void* to, const void* from, int64_t rows, int64_t columns,
                int64_t down, int64_t across) {
  Sheet sheet;
  sheet.rows = rows, sheet.columns = columns;
  sheet.row_strides[0] = columns, sheet.row_strides[1] = down;
  sheet.column_strides[0] = 1, sheet.column_strides[1] = across;
  with_width(size, [&](auto zero) {
    using T = decltype(zero);
    copy_sheet(sheet, static_cast<T*>(to), static_cast<const T*>(from));
  });
}

NNCLI_KERNEL(copy, ElementwiseArgs) {
  with_width(args.element_bytes, [&](auto zero) { copy_all<decltype(zero)>(args, context, tile); });
}

}  // namespace NNCLI_ISA
