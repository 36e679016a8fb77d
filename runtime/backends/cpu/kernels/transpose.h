// Transposes elements of any size, in square tiles whose rows have 16 bytes.
//
// A vector holds the rows of several tiles side by side. So the loads do all the moving between its
// 16-byte parts, and only the cheap shuffles within those parts remain. A tile at an edge overlaps
// the one before, so no load or store is partial.
#pragma once

#include <type_traits>
#include <utility>

#include "kernel.h"

namespace NNCLI_ISA {

template <class T, int Size>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Size)));
};
template <class T, int Size>
using Vector = typename VectorOf<T, Size>::Type;

template <class T>
constexpr int kTileSide = 16 / sizeof(T);

// Interleaves the first or the second halves of each 16 bytes of two vectors.
template <class T, int Half, class V, int... I>
NNCLI_INLINE V zip_parts(V a, V b, std::integer_sequence<int, I...>) {
  constexpr int kSide = kTileSide<T>, kCount = sizeof...(I);
#ifdef __clang__
  return __builtin_shufflevector(
      a, b, (I / kSide * kSide + Half * kSide / 2 + I % kSide / 2 + I % 2 * kCount)...);
#else
  return __builtin_shuffle(
      a, b, V{T(I / kSide * kSide + Half * kSide / 2 + I % kSide / 2 + I % 2 * kCount)...});
#endif
}

// Loads a vector whose 16-byte parts lie `stride` elements apart.
template <class V, class T>
NNCLI_INLINE V load_parts(const T* from, [[maybe_unused]] int64_t stride) {
#if NNCLI_VECTOR_BYTES > 16
  [[maybe_unused]] const auto part = [=](int i) { return load_as<__m128>(from + i * stride); };
  if constexpr (sizeof(V) == 32)
    return (V)_mm256_insertf128_ps(_mm256_castps128_ps256(part(0)), part(1), 1);
#endif
#if NNCLI_VECTOR_BYTES > 32
  if constexpr (sizeof(V) == 64) {
    const __m512 half = _mm512_insertf32x4(_mm512_castps128_ps512(part(0)), part(1), 1);
    return (V)_mm512_insertf32x4(_mm512_insertf32x4(half, part(2), 2), part(3), 3);
  }
#endif
  return load_as<V>(from);
}

// Writes kTileSide rows of `Size` bytes from a column-major source.
template <int Size, class T>
NNCLI_INLINE void transpose_strip(T* to, int64_t row_stride, const T* from, int64_t column_stride) {
  using V = Vector<T, Size>;
  constexpr int kSide = kTileSide<T>;
  constexpr auto kIndices = std::make_integer_sequence<int, Size / sizeof(T)>();
  V rows[kSide];
  NNCLI_UNROLL
  for (int i = 0; i < kSide; ++i)
    rows[i] = load_parts<V>(from + i * column_stride, kSide * column_stride);
  NNCLI_UNROLL
  for (int round = 0; round < __builtin_ctz(kSide); ++round) {
    V zipped[kSide];
    NNCLI_UNROLL
    for (int i = 0; i < kSide / 2; ++i) {
      zipped[2 * i] = zip_parts<T, 0>(rows[i], rows[i + kSide / 2], kIndices);
      zipped[2 * i + 1] = zip_parts<T, 1>(rows[i], rows[i + kSide / 2], kIndices);
    }
    NNCLI_UNROLL
    for (int i = 0; i < kSide; ++i) rows[i] = zipped[i];
  }
  NNCLI_UNROLL
  for (int i = 0; i < kSide; ++i) std::memcpy(to + i * row_stride, &rows[i], Size);
}

// Writes [rows, columns] from a column-major source. Both must be at least kTileSide. A cache line
// of each column is read at once, since the columns often map to the same cache sets.
template <class T>
void transpose_tiles(T* to, int64_t row_stride, const T* from, int64_t column_stride, int64_t rows,
                     int64_t columns) {
  constexpr int64_t kSide = kTileSide<T>, kLine = 64 / sizeof(T), kWidth = kBytes / sizeof(T);
  for (int64_t first = 0; first < rows; first += kLine) {
    const auto strips = [&](auto size, int64_t column) NNCLI_INLINE_LAMBDA {
      for (int64_t next = first; next < lesser(first + kLine, rows); next += kSide) {
        const int64_t row = lesser(next, rows - kSide);
        transpose_strip<size()>(to + row * row_stride + column, row_stride,
                                from + column * column_stride + row, column_stride);
      }
    };
    int64_t column = 0;
    for (; column + kWidth <= columns; column += kWidth)
      strips(std::integral_constant<int, kBytes>(), column);
    for (; column < columns; column += kSide)
      strips(std::integral_constant<int, 16>(), lesser(column, columns - kSide));
  }
}

}  // namespace NNCLI_ISA
