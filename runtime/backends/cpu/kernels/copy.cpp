// Copies between any two strided layouts. Every view that must become dense passes through here.
//
// The planner orders the loops so that the last two show the kind of copy: contiguous rows, a fill,
// or a transposition. Each of those has a vectorized path, and another for a side of 2 to 4
// elements. Neither side need be aligned, since the planner joins short runs into larger elements.
#include "transpose.h"

namespace NNCLI_ISA {
namespace {

// A sheet of at most so many elements, or of so few rows of at most so many bytes, is too small to
// repay its setup.
constexpr int64_t kSmallSheet = 32, kFewRows = 4, kShortRowBytes = 128;
// So many small sheets are copied together, and stay in the L1 cache meanwhile.
constexpr int64_t kSheetsAtOnce = 64;

template <class T>
NNCLI_INLINE void move(T* to, const T* from) {
  const T value = load_as<T>(from);
  std::memcpy(to, &value, sizeof value);
}

// Calls body(N()) and returns true if `count` is one of 2, 3 and 4.
template <class Body>
NNCLI_INLINE bool with_few(int64_t count, Body body) {
  if (count == 2) body(std::integral_constant<int, 2>());
  if (count == 3) body(std::integral_constant<int, 3>());
  if (count == 4) body(std::integral_constant<int, 4>());
  return count >= 2 && count <= 4;
}

// Interleaves a few planes into channels, as for an image. The compiler vectorizes this.
template <int Planes, class T>
void interleave_planes(T* __restrict to, const T* __restrict from, int64_t plane, int64_t count) {
  for (int64_t at = 0; at < count; ++at)
    for (int i = 0; i < Planes; ++i) move(to + at * Planes + i, from + i * plane + at);
}

// Does the reverse. Each plane has its own pointer, so that the compiler knows them to be apart.
template <int Planes, class T>
void split_channels(T* __restrict a, T* __restrict b, T* __restrict c, T* __restrict d,
                    const T* __restrict from, int64_t count) {
  for (int64_t at = 0; at < count; ++at) {
    move(a + at, from + at * Planes);
    move(b + at, from + at * Planes + 1);
    if (Planes > 2) move(c + at, from + at * Planes + 2);
    if (Planes > 3) move(d + at, from + at * Planes + 3);
  }
}

template <class T>
void take_every_second(T* __restrict to, const T* __restrict from, int64_t count) {
  for (int64_t at = 0; at < count; ++at) move(to + at, from + 2 * at);
}

// This describes a copy of [rows, columns], with strides in elements.
template <class T>
struct Copy {
  T* to;
  const T* from;
  int64_t rows, columns, to_row, from_row, to_step, from_step;

  NNCLI_INLINE Copy transposed() const {
    return {to, from, columns, rows, to_step, from_step, to_row, from_row};
  }

  template <class Body>
  NNCLI_INLINE void for_rows(Body body) const {
    for (int64_t row = 0; row < rows; ++row) body(to + row * to_row, from + row * from_row);
  }
};

template <class T>
NNCLI_INLINE void copy_elements(Copy<T> copy) {
  if (copy.columns < 8 && copy.columns < copy.rows) {
    for (int64_t rows = copy.rows, row = 0; row < rows; row += kSheetsAtOnce)
      for (int64_t column = 0; column < copy.columns; ++column) {
        T* to = copy.to + column * copy.to_step;
        const T* from = copy.from + column * copy.from_step;
        const int64_t end = lesser(row + kSheetsAtOnce, rows);
#pragma GCC unroll 4
        for (int64_t i = row; i < end; ++i) move(to + i * copy.to_row, from + i * copy.from_row);
      }
    return;
  }
  copy.for_rows([=](T* to, const T* from) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < copy.columns; ++i)
      move(to + i * copy.to_step, from + i * copy.from_step);
  });
}

// Copies to contiguous rows from contiguous columns, and returns whether it had a vectorized way.
template <class T>
NNCLI_INLINE bool transpose_any(const Copy<T> copy) {
  T* const to = copy.to;
  const auto interleave = [&](auto planes) NNCLI_INLINE_LAMBDA {
    interleave_planes<planes()>(to, copy.from, copy.from_step, copy.rows);
  };
  const auto split = [&](auto planes) NNCLI_INLINE_LAMBDA {
    const auto plane = [&](int i) { return i < planes() ? to + i * copy.to_row : nullptr; };
    split_channels<planes()>(to, plane(1), plane(2), plane(3), copy.from, copy.columns);
  };
  // To repeat each element a few times is to interleave planes that are all the same.
  if (copy.to_row == copy.columns && copy.rows >= 8 && with_few(copy.columns, interleave))
    return true;
  if (lesser(copy.rows, copy.columns) >= kTileSide<T> && copy.from_step) {
    transpose_tiles(to, copy.to_row, copy.from, copy.from_step, copy.rows, copy.columns);
    return true;
  }
  return copy.from_step == copy.rows && copy.columns >= 8 && with_few(copy.rows, split);
}

// Calls move(to, from, first column, bytes) twice a row, for two pieces that overlap to cover it.
// It returns false, having done nothing, unless a row has 2 to 32 bytes.
template <class T, class Move>
NNCLI_INLINE bool move_short_rows(const Copy<T>& copy, Move move) {
  const int64_t size = copy.columns * sizeof(T);
  const auto in_pieces = [&](auto piece) NNCLI_INLINE_LAMBDA {
    copy.for_rows([&](T* to, const T* from) NNCLI_INLINE_LAMBDA {
      const int64_t second = copy.columns - piece() / sizeof(T);
      move(to, from, 0, piece), move(to, from, second, piece);
    });
  };
  if (size > 32 || size < 2) return false;
  if (size >= 16)
    in_pieces(std::integral_constant<int, 16>());
  else if (size >= 8)
    in_pieces(std::integral_constant<int, 8>());
  else if (size >= 4)
    in_pieces(std::integral_constant<int, 4>());
  else
    in_pieces(std::integral_constant<int, 2>());
  return true;
}

template <class T>
NNCLI_INLINE void copy_rows(const Copy<T> copy) {
  const auto move_piece = [](T* to, const T* from, int64_t at, auto piece) {
    std::memcpy(to + at, from + at, piece());
  };
  if (move_short_rows(copy, move_piece)) return;
  copy.for_rows([&](T* to, const T* from) {
    copy_bytes((uint8_t*)to, (const uint8_t*)from, copy.columns * sizeof(T));
  });
}

template <class T>
NNCLI_INLINE void fill_rows(const Copy<T> copy) {
  const auto fill_piece = [](T* to, const T* from, int64_t at, auto piece) {
    const auto repeated = Vector<T, 16>{} + load_as<T>(from);
    std::memcpy(to + at, &repeated, piece());
  };
  if (move_short_rows(copy, fill_piece)) return;
  copy.for_rows([&](T* to, const T* from) {
    const Bytes value = (Bytes)(Vector<T, kBytes>{} + load_as<T>(from));
    for_vectors<kBytes>(copy.columns * sizeof(T),
                        [&](int64_t at, int64_t n) { store((uint8_t*)to + at, value, n); });
  });
}

// Copies `count` sheets, of which each is these steps after the one before.
template <class T>
__attribute__((noinline)) void copy_sheets(const Copy<T>& first, int64_t count = 1,
                                           int64_t to_sheet = 0, int64_t from_sheet = 0) {
  Copy<T> copy = first;
  if (copy.columns == 1) copy = copy.transposed();
  for (int64_t sheet = 0; sheet < count; ++sheet) {
    copy.to = first.to + sheet * to_sheet, copy.from = first.from + sheet * from_sheet;
    const bool is_dense = copy.to_step == 1;
    if (is_dense && copy.from_step == 1)
      copy_rows(copy);
    else if (is_dense && copy.from_row == 1 && transpose_any(copy))
      continue;
    else if (is_dense && copy.from_step == 0)
      fill_rows(copy);
    else if (is_dense && copy.from_step == 2 && copy.columns >= 16)
      copy.for_rows([&](T* to, const T* from) { take_every_second(to, from, copy.columns); });
    else
      copy_elements(copy);
  }
}

template <class T>
void copy_all(const Loops& loops, Tile tile, T* to, const T* from) {
  const int64_t row_axis = loops.rank - 2, column_axis = loops.rank - 1;
  const int64_t rows = loops.sizes[row_axis], columns = loops.sizes[column_axis];
  const int64_t to_row = loops.strides[0][row_axis], from_row = loops.strides[1][row_axis];
  const int64_t to_step = loops.strides[0][column_axis], from_step = loops.strides[1][column_axis];
  if (iterations(loops, row_axis) < 8 * tile.count)
    return for_sheets(loops, tile, [&](const Sheet& sheet) {
      copy_sheets<T>({to + sheet.offsets[0], from + sheet.offsets[1], sheet.rows, sheet.columns,
                      to_row, from_row, to_step, from_step});
    });
  // The tiles take whole sheets. In these loops, each is a row of one element.
  Loops outer = loops;
  outer.rank = column_axis, outer.sizes[row_axis] = 1;
  const bool is_small =
      rows * columns <= kSmallSheet ||
      (rows <= kFewRows && from_step == 1 && columns * int(sizeof(T)) <= kShortRowBytes);
  for_sheets(outer, tile, [&](const Sheet& sheets) {
    T* target = to + sheets.offsets[0];
    const T* source = from + sheets.offsets[1];
    const int64_t to_sheet = sheets.row_strides[0], from_sheet = sheets.row_strides[1];
    if (!is_small || sheets.rows <= rows)
      return copy_sheets<T>({target, source, rows, columns, to_row, from_row, to_step, from_step},
                            sheets.rows, to_sheet, from_sheet);
    // The loops over small sheets and over their rows change places.
    for (int64_t at = 0; at < sheets.rows; at += kSheetsAtOnce) {
      const int64_t count = lesser(kSheetsAtOnce, sheets.rows - at);
      copy_sheets<T>({target + at * to_sheet, source + at * from_sheet, count, columns, to_sheet,
                      from_sheet, to_step, from_step},
                     rows, to_row, from_row);
    }
  });
}

}  // namespace

void transpose_floats(float* to, int64_t row_stride, const float* from, int64_t column_stride,
                      int64_t rows, int64_t columns) {
  copy_sheets<uint32_t>(
      {(uint32_t*)to, (const uint32_t*)from, rows, columns, row_stride, 1, 1, column_stride});
}

void copy_block(int64_t size, void* to, const void* from, int64_t rows, int64_t columns,
                int64_t down, int64_t across) {
  with_width(size, [&](auto zero) {
    using T = decltype(zero);
    copy_sheets<T>({(T*)to, (const T*)from, rows, columns, columns, down, 1, across});
  });
}

NNCLI_KERNEL(copy, ElementwiseArgs) {
  with_width(args.element_bytes, [&](auto zero) {
    using T = decltype(zero);
    copy_all(args.loops, tile, context.at<T>(args.operands[0]), context.at<T>(args.operands[1]));
  });
}

}  // namespace NNCLI_ISA
