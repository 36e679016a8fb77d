// A float32 GEMM whose weights are stored as bfloat16 or float16, which halves what it reads from
// memory. A few rows widen the weights as they multiply. More rows share one panel at a time,
// widened into the cache.
//
// A panel's row of words has two k-steps. With bfloat16 each word has both, the first in its low
// half, since a shift or a mask widens those. With float16 one k-step follows the other.
#include "float16.h"
#include "microkernel.h"

namespace NNCLI_ISA {
namespace {

constexpr int64_t kAhead = 2048;
// More groups of rows than these pay for a panel's trip through the cache.
constexpr int kMostGroups = 3;

typedef uint32_t Words __attribute__((vector_size(kBytes)));

// Returns vector `v` of the first or the second k-step in a row of V vectors of words.
template <bool IsFloat16, int V>
NNCLI_INLINE Floats widened(const char* row, int v, int second) {
  if constexpr (IsFloat16) return load_float16(row + (second * V + v) * (kBytes / 2));
  const Words both = load_as<Words>(row + v * kBytes);
  return (Floats)(second ? both & 0xFFFF0000 : both << 16);
}

// With 16 registers it is assembly, since GCC would move the accumulators about and spill one.
NNCLI_INLINE void add_product(Floats& sum, Floats x, Floats w) {
#if NNCLI_VECTOR_BYTES == 32
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w));
#else
  sum = fma(x, w, sum);
#endif
}

template <bool IsFloat16, int R, int V>
struct WideningMicrokernel {
  static void run(const MicrokernelJob& job) {
    Floats acc[R][V];
    const float* x[R];
    NNCLI_EACH(r, v) acc[r][v] = load(job.epilogue.bias + job.column + v * kLanes);
    NNCLI_EACH(r, v) x[r] = reinterpret_cast<const float*>(job.starts[r]);
    fetch_outputs<R, V>(job);
    const char *weights = job.weights, *next = R < 3 ? weights + kAhead : job.prefetch;
    const int64_t k_size = job.rows.run_length, step = R < 3 ? V * kBytes : job.prefetch_step;
    for (int64_t at = 0; at < k_size; at += 2, weights += V * kBytes, next += step) {
      NNCLI_UNROLL
      for (int line = 0; line < (R < 3 ? V * kBytes : 1); line += 64)
        __builtin_prefetch(next + line, 0, 2);
      NNCLI_UNROLL
      for (int half = 0; half < 2; ++half) {
        Floats w[V];
        NNCLI_UNROLL
        for (int v = 0; v < V; ++v) w[v] = widened<IsFloat16, V>(weights, v, half);
        NNCLI_EACH(r, v) add_product(acc[r][v], splat(x[r][at + half]), w[v]);
        asm("" : "+r"(weights));  // loads the words again, since no register is free to keep them
      }
    }
    finish_floats(acc, job);
  }
};

template <int R, int V>
using Bfloat16WeightsMicrokernel = WideningMicrokernel<false, R, V>;
template <int R, int V>
using Float16WeightsMicrokernel = WideningMicrokernel<true, R, V>;

constexpr MicrokernelTable kMicrokernels[] = {
    microkernel_table<Bfloat16WeightsMicrokernel, float_rows>(),
    microkernel_table<Float16WeightsMicrokernel, float_rows>()};

template <bool IsFloat16, int V = kMaxVectors>
void widen_rows(float* to, const char* panel, int64_t vectors, int64_t k_size) {
  if constexpr (V > 1)
    if (vectors < V) return widen_rows<IsFloat16, V - 1>(to, panel, vectors, k_size);
  for (int64_t at = 0; at < k_size; at += 2, panel += V * kBytes, to += 2 * V * kLanes) {
    NNCLI_UNROLL
    for (int i = 0; i < 2 * V; ++i)
      store(to + i * kLanes, widened<IsFloat16, V>(panel, i % V, i / V));
  }
}

}  // namespace

void widen_panel(const PanelLayout& layout, float* to, const char* panel, int64_t vectors,
                 int64_t k_size) {
  const bool is_float16 = layout.microkernel == Microkernel::FLOAT16_WEIGHTS;
  (is_float16 ? widen_rows<true> : widen_rows<false>)(to, panel, vectors, k_size);
}

void multiply_16_bit_weights(const Rows& rows, const Panels& panels, const PanelLayout& layout,
                             Range range, const Epilogue& epilogue, const Destination& destination,
                             float* unpacked) {
  const int64_t k_size = rows.run_length;
  const int most_rows = float_rows(panels.vectors);
  const bool is_float16 = layout.microkernel == Microkernel::FLOAT16_WEIGHTS;
  if (rows.count <= kMostGroups * most_rows) {
    MicrokernelJob job{rows, epilogue, destination};
    return for_microtiles(
        job, panels, range, kMicrokernels[is_float16], most_rows, layout.panel_rows, nullptr,
        [](MicrokernelJob&, int) {}, activate_microtile);
  }
  for_unpacked_panels(
      panels, range, layout.panel_rows, k_size, unpacked,
      [&](const char* words, int64_t vectors) {
        widen_panel(layout, unpacked, words, vectors, k_size);
      },
      [&](const Panels& floats, Range panel, const void* next) {
        multiply_float32(rows, floats, panel, epilogue, destination, next);
      });
}

}  // namespace NNCLI_ISA
