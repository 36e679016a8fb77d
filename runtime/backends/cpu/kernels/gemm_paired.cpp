// A float32 GEMM by Winograd's paired inner product (1968), which trades a multiplication for two
// additions:
//
//   a0 w0 + a1 w1 = (a0 + w1)(a1 + w0) - a0 a1 - w0 w1
//
// The last two terms are summed once for each row and column. Where additions have pipes of their
// own, two paired terms and a plain one then take the time of two plain ones. So of each three
// k-steps the first two pair up, and the last is plain.
//
// Two things keep the error that of float32. A row is first scaled, by a power of two, to the norm
// of the columns, so that a sum loses little of either term. And every other pair uses the same
// identity with differences, so that a0 a1 cancels, and does not pile up when all inputs are
// positive. formats/paired.py says which weights suit.
#include "microkernel.h"

namespace NNCLI_ISA {

#if defined(__x86_64__) && NNCLI_VECTOR_BYTES == 64
namespace {

// Between these bounds a sum of squares has neither overflowed nor lost its terms to underflow.
constexpr float kLeastSquares = 0x1p-80f, kMostSquares = 0x1p80f;

// The microkernel holds two rows of weights, two inputs and two sums beside its accumulators.
constexpr int paired_rows(int vectors) { return vectors == 4 ? 5 : vectors == 3 ? 6 : kMaxRows; }

// The pattern of k-steps repeats after a sum and a difference. Any that are left over are plain.
constexpr int kPeriod = 6;
// This is the sign of the pair that starts at each k-step, for a vector at any phase.
constexpr float kSigns[] = {1, 0, 0, -1, 0, 0, 1, 0, 0, -1, 0, 0, 1, 0, 0, -1, 0, 0, 1, 0, 0, -1};

// These are assembly, since a compiler that reorders them runs out of registers.
NNCLI_INLINE void add_term(Floats& acc, Floats a, Floats w) {
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(acc) : "v"(a), "v"(w));
}

template <bool Subtracts>
NNCLI_INLINE void add_pair(Floats& acc, Floats a0, Floats a1, Floats w0, Floats w1) {
  Floats left, right;
  if constexpr (Subtracts)
    asm volatile("vsubps %4, %3, %1; vsubps %6, %5, %2; vfnmadd231ps %2, %1, %0"
                 : "+v"(acc), "=&v"(left), "=&v"(right)
                 : "v"(a0), "v"(w1), "v"(a1), "v"(w0));
  else
    asm volatile("vaddps %4, %3, %1; vaddps %6, %5, %2; vfmadd231ps %2, %1, %0"
                 : "+v"(acc), "=&v"(left), "=&v"(right)
                 : "v"(a0), "v"(w1), "v"(a1), "v"(w0));
}

template <int R, int V>
struct PairedMicrokernel {
  using Starts = const float* [R];

  static NNCLI_INLINE void next_row(Floats (&w)[V], const float*& weights) {
    NNCLI_UNROLL
    for (int v = 0; v < V; ++v, weights += kLanes) {
      w[v] = load(weights);
      asm volatile("" : "+v"(w[v]));
    }
  }

  static NNCLI_INLINE void plain_step(Floats (&acc)[R][V], const Starts& x, int64_t k,
                                      const float*& weights) {
    Floats w[V];
    next_row(w, weights);
    NNCLI_EACH(r, v) add_term(acc[r][v], splat(x[r][k]), w[v]);
  }

  template <bool Subtracts>
  static NNCLI_INLINE void paired_step(Floats (&acc)[R][V], const Starts& x, int64_t k,
                                       const float*& weights) {
    Floats w0[V], w1[V];
    next_row(w0, weights);
    next_row(w1, weights);
    NNCLI_EACH(r, v)
      add_pair<Subtracts>(acc[r][v], splat(x[r][k]), splat(x[r][k + 1]), w0[v], w1[v]);
  }

  static void run(const MicrokernelJob& job) {
    Floats acc[R][V];
    Starts x;
    NNCLI_EACH(r, v) {
      x[r] = reinterpret_cast<const float*>(job.starts[r]);
      acc[r][v] = -job.row_pairs[job.row + r] - load(job.column_pairs + job.column + v * kLanes);
    }
    fetch_outputs<R, V>(job);
    const int64_t k_size = job.rows.run_length, prefetch_step = 2 * job.prefetch_step;
    const float* weights = reinterpret_cast<const float*>(job.weights);
    const char* prefetch = job.prefetch;
    int64_t k = 0;
    for (; k <= k_size - kPeriod; k += kPeriod) {
      asm("" : "+r"(k));  // one offset for all rows; the compiler would advance a pointer for each
      paired_step<false>(acc, x, k, weights);
      __builtin_prefetch(prefetch += prefetch_step, 0, 2);
      plain_step(acc, x, k + 2, weights);
      __builtin_prefetch(prefetch += prefetch_step, 0, 2);
      paired_step<true>(acc, x, k + 3, weights);
      __builtin_prefetch(prefetch += prefetch_step, 0, 2);
      plain_step(acc, x, k + 5, weights);
    }
    for (; k < k_size; ++k) plain_step(acc, x, k, weights);
    asm("" ::: "memory");  // or the outputs' addresses would be kept on the stack from the prefetch
    const float* bias = job.epilogue.bias;
    NNCLI_EACH(r, v) {
      const Floats start = bias ? load(bias + job.column + v * kLanes) : Floats{};
      acc[r][v] = fma(acc[r][v], splat(job.row_scales[job.row + r]), start);
    }
    finish_floats(acc, job);
  }
};

constexpr MicrokernelTable kMicrokernels = microkernel_table<PairedMicrokernel, paired_rows>();

// Copies a row's runs end to end, and returns the sum of its squares.
NNCLI_INLINE float gather_row(const Rows& rows, const char* row, float* to) {
  const int64_t length = rows.run_length;
  Floats even{}, odd{};
  for (int64_t run = 0; run < rows.run_count; ++run, to += length) {
    const auto* from = reinterpret_cast<const float*>(row + rows.runs[run]);
    for_vectors(length, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
      const Floats x = load(from + at, n), sum = fma(x, x, even);
      store(to + at, x, n);
      even = odd, odd = sum;
    });
  }
  return sum_of(even + odd);
}

// Multiplies a row by a factor, and returns the alternating sum of its pairs' products.
NNCLI_INLINE float scale_row(float* row, int64_t k_size, float factor) {
  const int64_t end_of_pairs = k_size - k_size % kPeriod;
  Floats even{}, odd{};
  for (int64_t at = 0, phase = 0; at < k_size; at += kLanes, phase = phase ? phase - 2 : 4) {
    const Floats x = load(row + at, k_size - at) * factor;
    const Floats next = load(row + at + 1, greater<int64_t>(end_of_pairs - at - 1, 0));
    const Floats sum = fma(x * next, load(kSigns + phase), even);
    store(row + at, x);
    even = odd, odd = sum;
  }
  return sum_of(even + odd) * factor;
}

NNCLI_INLINE bool is_all_zeros(const float* row, int64_t k_size) {
  Ints nonzero{};
  for_vectors(k_size, [&](int64_t at, int64_t n) { nonzero |= load(row + at, n) != 0; });
  return !any_of(nonzero);
}

// Copies and scales some rows. One that is not finite, or is too large or too small to scale, is
// copied as it is, and gets a scale of NaN.
void prepare_rows(const Rows& rows, Range which, const PairedWeights& paired, float* copy,
                  float* scales, float* pairs) {
  const int64_t k_size = rows.run_count * rows.run_length;
  const char* line =
      static_cast<const char*>(rows.first) + which.begin / rows.width * rows.line_bytes;
  int64_t pixel = which.begin % rows.width;
  // Two passes let the processor overlap the rows, which each end in a slow chain of steps.
  for (int64_t r = 0; r < which.size(); ++r) {
    scales[r] = gather_row(rows, line + pixel * rows.pixel_bytes, copy + r * paired.row_stride);
    if (++pixel == rows.width) pixel = 0, line += rows.line_bytes;
  }
  for (int64_t r = 0; r < which.size(); ++r, copy += paired.row_stride) {
    const float squares = scales[r];
    if (squares > kLeastSquares && squares < kMostSquares) {
      // The factor of 2 centres the rounding down to a power of two.
      const float ratio = __builtin_sqrtf(2 * squares) / paired.column_norm;
      const int32_t exponent = load_as<int32_t>(&ratio) & 0x7F800000;
      scales[r] = load_as<float>(&exponent);
      pairs[r] = scale_row(copy, k_size, 1 / scales[r]);
    } else {
      scales[r] = is_all_zeros(copy, k_size) ? 0 : __builtin_nanf("");
      pairs[r] = 0;
    }
  }
}

}  // namespace

void multiply_paired(const Rows& rows, const Panels& panels, const PanelLayout& layout,
                     const PairedWeights& paired, Range range, const Epilogue& epilogue,
                     const Destination& destination, char* scratch) {
  const auto array_at = [&](int64_t offset) { return reinterpret_cast<float*>(scratch + offset); };
  float *unpacked = array_at(0), *copies = array_at(paired.copies);
  float *scales = array_at(paired.row_scales), *pairs = array_at(paired.row_pairs);
  const int64_t k_size = rows.run_count * rows.run_length;
  const int most_rows = paired_rows(panels.vectors);
  const int64_t groups = divide_up(rows.count, most_rows);
  const int64_t parts = divide_up(groups, paired.copy_rows / most_rows);
  for (int64_t part = 0; part < parts; ++part) {
    const Range own = share(groups, {part, parts});
    const Range which{own.begin * most_rows, lesser(own.end * most_rows, rows.count)};
    prepare_rows(rows, which, paired, copies, scales, pairs);
    const Rows scaled = plain_rows(copies, which.size(), paired.row_stride, k_size);
    const Destination to = from_row(destination, which.begin);
    const auto multiply = [&](const Panels& floats, Range some, const void* next) {
      MicrokernelJob job{scaled, epilogue, to};
      job.row_scales = scales, job.row_pairs = pairs, job.column_pairs = paired.column_pairs;
      for_microtiles(
          job, floats, some, kMicrokernels, most_rows, k_size, next, [](MicrokernelJob&, int) {},
          activate_microtile);
      for (int64_t r = 0; r < which.size(); ++r)
        if (scales[r] != scales[r])
          multiply_float32(plain_rows(copies + r * paired.row_stride, 1, 0, k_size), floats, some,
                           epilogue, from_row(to, r));
    };
    const auto widen = [&](const char* panel, int64_t vectors) {
      widen_panel(layout, unpacked, panel, vectors, k_size);
    };
    if (layout.microkernel == Microkernel::FLOAT32)
      multiply(panels, range, nullptr);
    else
      for_unpacked_panels(panels, range, layout.panel_rows, k_size, unpacked, widen, multiply);
  }
}
#else
// No plan asks for it on this instruction set.
void multiply_paired(const Rows&, const Panels&, const PanelLayout&, const PairedWeights&, Range,
                     const Epilogue&, const Destination&, char*) {
  __builtin_trap();
}
#endif

}  // namespace NNCLI_ISA
