// Rounds the operands of the int16 GEMM as int16.h describes, and runs that GEMM on float rows.
// The rounded rows stay in the cache, and are never stored as a tensor.
#include "int16.h"

namespace NNCLI_ISA {
namespace {

// Between these bounds a sum of squares has neither overflowed nor lost its terms to underflow.
constexpr float kLeastSquares = 0x1p-80f, kMostSquares = 0x1p100f;
// A batch of rows is read twice, so it has to stay in L1.
constexpr int64_t kBatchFloats = 4096;

// Multiplies two vectors by a factor, after which they fit int16, and rounds them into one.
NNCLI_INLINE Bytes to_int16(Floats first, Floats second, Floats factor) {
#if defined(__x86_64__) && NNCLI_VECTOR_BYTES == 64
  // Adding 1.5 * 2^23 leaves the rounded value in the low half of each lane.
  const Floats magic = splat(0x1.8p23f);
  const Ints low_halves =
      Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x40004 + 0x20000;
  return (Bytes)_mm512_permutex2var_epi16((__m512i)fma(first, factor, magic), (__m512i)low_halves,
                                          (__m512i)fma(second, factor, magic));
#else
  const Ints a = round_to_ints(first * factor), b = round_to_ints(second * factor);
#if defined(__x86_64__) && NNCLI_VECTOR_BYTES == 32
  return (Bytes)_mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)a, (__m256i)b), 0xD8);
#else
  int16_t both[2 * kLanes];
  for (int i = 0; i < kLanes; ++i) both[i] = a[i], both[kLanes + i] = b[i];
  return load_as<Bytes>(both);
#endif
#endif
}

NNCLI_INLINE const float* run_of(const Rows& rows, const char* row, int64_t run) {
  return reinterpret_cast<const float*>(row + rows.runs[run]);
}

// Calls body(first, second, index) for each two vectors of a row, with zeros past a run's end. A
// short row would spend most of its time on the loops, so `Vectors` may fix how many a run has.
template <int Vectors = 0, class Body>
NNCLI_INLINE void for_vector_pairs(const Rows& rows, const char* row, Body body) {
  const int64_t length = rows.run_length;
  int64_t run = 0;
  do {
    const float* x = run_of(rows, row, run);
    if constexpr (Vectors) {
      const auto vector = [&](int i) NNCLI_INLINE_LAMBDA {
        return i < Vectors - 1 ? load(x + i * kLanes)
               : i < Vectors   ? load(x + i * kLanes, length - i * kLanes)
                               : Floats{};
      };
      NNCLI_UNROLL
      for (int i = 0; i < Vectors; i += 2)
        body(vector(i), vector(i + 1), run * length + i * kLanes);
    } else {
      int64_t at = 0;
      for (; at + 2 * kLanes <= length; at += 2 * kLanes)
        body(load(x + at), load(x + at + kLanes), run * length + at);
      if (const int64_t rest = length - at)
        body(load(x + at, rest), rest > kLanes ? load(x + at + kLanes, rest - kLanes) : Floats{},
             run * length + at);
    }
  } while (++run < rows.run_count);
}

// Quantizes a row whose squares float32 cannot sum, and returns its scale. Most are all zeros.
__attribute__((noinline)) float quantize_unusual_row(const Rows rows, const char* row,
                                                     uint8_t* to) {
  const int64_t length = rows.run_length, k_size = rows.run_count * length;
  Ints nonzero{};
  for_vector_pairs(rows, row, [&](Floats a, Floats b, int64_t) { nonzero |= (a != 0) | (b != 0); });
  double squares = 0;
  for (int64_t k = 0; any_of(nonzero) && k < k_size; ++k) {
    const double x = run_of(rows, row, k / length)[k % length];
    squares += x * x;
  }
  if (squares == 0 || !(squares < kInfinity * 1.0)) {
    fill_bytes(to, 0, round_up(2 * k_size, 4));
    return squares == 0 ? 0 : __builtin_nanf("");
  }
  const double scale = __builtin_sqrt(squares) / kInt16RowNorm;
  for (int64_t k = 0; k < round_up(k_size, 2); ++k) {
    const double x = k < k_size ? run_of(rows, row, k / length)[k % length] / scale : 0;
    const int16_t rounded = int16_t(x + (x < 0 ? -0.5 : 0.5));
    std::memcpy(to + 2 * k, &rounded, 2);
  }
  return float(scale);
}

// Computes a row's outputs from its terms that are not finite, which outweigh all the others. A
// packed weight has the sign of the real one, and is zero only if that is.
void multiply_unbounded_row(const Rows& rows, int64_t index, const Panels& panels,
                            int64_t panel_rows, Range range, const Epilogue& epilogue,
                            const Destination& to) {
  const char* row = static_cast<const char*>(rows.first) + index / rows.width * rows.line_bytes +
                    index % rows.width * rows.pixel_bytes;
  const int64_t width = panels.vectors * kLanes, length = rows.run_length;
  const Range columns{range.begin * width, lesser(range.end * width, panels.columns)};
  float* y = static_cast<float*>(to.y) + index * to.stride;
  for (int64_t column = columns.begin; column < columns.end; ++column) {
    const int64_t first = column / width * width;
    const int64_t words = round_up(lesser(width, panels.columns - first), kLanes);
    const char* weights =
        static_cast<const char*>(panels.data) + 4 * (first * panel_rows + column - first);
    float sum = 0;
    for (int64_t k = 0; k < rows.run_count * length && sum == sum; ++k) {
      const float x = run_of(rows, row, k / length)[k % length];
      if (x - x != 0) sum += x * load_as<int16_t>(weights + k / 2 * words * 4 + k % 2 * 2);
    }
    if (epilogue.bias) sum += epilogue.bias[column];
    if (to.residual) sum += static_cast<const float*>(to.residual)[index * to.stride + column];
    if (epilogue.slopes && sum < 0) sum *= epilogue.slopes[column];
    y[column] = clamp(splat(sum), epilogue.low, epilogue.high)[0];
  }
  activate(epilogue, y + columns.begin, 1, columns.size(), to.stride);
}

// Calls body(first word, words in a row) for each vector of columns of float32 panels.
template <class Body>
NNCLI_INLINE void for_column_vectors(const Panels& panels, int64_t k_size, Body body) {
  const int64_t width = panels.vectors * kLanes;
  auto* data = const_cast<float*>(static_cast<const float*>(panels.data));
  for (int64_t first = 0; first < panels.columns; first += width) {
    const int64_t words = round_up(lesser(width, panels.columns - first), kLanes);
    for (int64_t at = 0; at < words; at += kLanes) body(data + first * k_size + at, words);
  }
}

NNCLI_INLINE Floats column_squares(const float* column, int64_t words, int64_t k_size,
                                   Floats& peak) {
  Floats squares{};
  for (int64_t k = 0; k < k_size; ++k) {
    const Floats x = load(column + k * words);
    squares = fma(x, x, squares);
    peak = greater(peak, abs(x));
  }
  return squares;
}

template <int Vectors, bool OneRun>
bool quantize_batches(Rows rows, Range which, const Int16Rows to) {
  if (OneRun) rows.run_count = 1;
  const int64_t batch =
      lesser<int64_t>(divide_up(kBatchFloats, rows.run_count * rows.run_length), kLanes);
  const char* line =
      static_cast<const char*>(rows.first) + which.begin / rows.width * rows.line_bytes;
  int64_t pixel = which.begin % rows.width;
  if (OneRun) line += rows.runs[0], rows.runs = kOneRun;
  bool is_finite = true;
  for (int64_t first = 0; first < which.size(); first += batch) {
    const int64_t count = lesser(batch, which.size() - first);
    const char* starts[kLanes];
    Floats sums[kLanes];
    for (int r = 0; r < count; ++r) {
      starts[r] = line + pixel * rows.pixel_bytes;
      if (++pixel == rows.width) pixel = 0, line += rows.line_bytes;
      Floats even{}, odd{};
      for_vector_pairs<Vectors>(rows, starts[r],
                                [&](Floats a, Floats b, int64_t) NNCLI_INLINE_LAMBDA {
                                  even = fma(a, a, even), odd = fma(b, b, odd);
                                });
      sums[r] = even + odd;
    }
    for (int r = count; r < kLanes; ++r) sums[r] = splat(1.0f);
    const Floats squares = sums_of(sums), norms = sqrt(squares);
    const Ints is_usual = (squares > kLeastSquares) & (squares < kMostSquares);
    float factors[kLanes];
    store(factors, is_usual ? float(kInt16RowNorm) / norms : Floats{});
    store(to.scales + first, norms * (1.0f / kInt16RowNorm));
    const bool has_unusual = any_of(~is_usual);
    auto* y = reinterpret_cast<uint8_t*>(to.data + first * to.row_bytes);
    for (int r = 0; r < count; ++r, y += to.row_bytes) {
      if (__builtin_expect(has_unusual && factors[r] == 0, false)) {
        const float scale = to.scales[first + r] = quantize_unusual_row(rows, starts[r], y);
        is_finite &= scale == scale;
        continue;
      }
      const Floats factor = splat(factors[r]);
      for_vector_pairs<Vectors>(rows, starts[r],
                                [&](Floats a, Floats b, int64_t k) NNCLI_INLINE_LAMBDA {
                                  store(y + 2 * k, to_int16(a, b, factor));
                                });
    }
  }
  return is_finite;
}

// Chooses the instance whose runs have as many vectors as these rows', or else the general one.
template <int Vectors = 8>
NNCLI_INLINE bool quantize_by_length(const Rows& rows, Range which, const Int16Rows& to) {
  if constexpr (Vectors > 0)
    if (divide_up(rows.run_length, kLanes) != Vectors)
      return quantize_by_length<Vectors - 1>(rows, which, to);
  if (rows.run_count == 1) return quantize_batches<Vectors, true>(rows, which, to);
  return quantize_batches<(Vectors <= 4 ? Vectors : 0), false>(rows, which, to);
}

}  // namespace

bool quantize_rows(const Rows& rows, Range which, const Int16Rows& to) {
  return quantize_by_length<kBytes == 16 ? 0 : 8>(rows, which, to);
}

bool quantize_panels(const Panels& panels, int64_t k_size) {
  Ints is_unusual{};
  for_column_vectors(panels, k_size, [&](const float* column, int64_t words) {
    Floats peak{};
    const Floats squares = column_squares(column, words, k_size, peak);
    is_unusual |= ~(squares < kMostSquares) | ((squares <= kLeastSquares) & (peak != 0));
  });
  if (any_of(is_unusual)) return false;
  for_column_vectors(panels, k_size, [&](float* column, int64_t words) {
    typedef uint32_t Words __attribute__((vector_size(kBytes)));
    Floats peak{};
    const Floats norms = sqrt(column_squares(column, words, k_size, peak));
    const Floats scale = greater(norms * (1.0f / kInt16ColumnNorm), peak * (1.0f / kInt16RowNorm));
    const Floats factor = scale > 0 ? 1.0f / scale : Floats{};
    for (int64_t k = 0; k < k_size; k += 2) {
      const Words low = (Words)round_to_ints(load(column + k * words) * factor);
      const Floats next = k + 1 < k_size ? load(column + (k + 1) * words) : Floats{};
      const Words both = (low & 0xFFFF) | (Words)round_to_ints(next * factor) << 16;
      store(column + k / 2 * words, (Floats)both);
    }
    store(column + divide_up(k_size, 2) * words, scale);
  });
  return true;
}

void multiply_as_int16(MultiplyInt16 multiply, const Rows& rows, const Panels& panels,
                       const PanelLayout& layout, Range range, const Epilogue& epilogue,
                       const Destination& destination, char* scratch) {
  const Int16Rows copies{scratch, layout.copy_run_bytes,
                         reinterpret_cast<float*>(scratch + layout.row_scales)};
  const int64_t parts = divide_up(rows.count, layout.copy_rows),
                k_size = rows.run_count * rows.run_length;
  for (int64_t part = 0; part < parts; ++part) {
    const Range which = share(rows.count, {part, parts});
    const bool is_finite = quantize_rows(rows, which, copies);
    multiply(copies, which.size(), k_size, panels, layout.panel_rows, range, epilogue,
             from_row(destination, which.begin), nullptr);
    for (int64_t row = 0; !is_finite && row < which.size(); ++row)
      if (copies.scales[row] != copies.scales[row])
        multiply_unbounded_row(rows, which.begin + row, panels, layout.panel_rows, range, epilogue,
                               destination);
  }
}

}  // namespace NNCLI_ISA
