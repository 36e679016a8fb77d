// A float32 GEMM whose weights stay int4 or int8 until they are in a register (weight-only
// quantization). A few rows dequantize as they multiply. More rows share one panel at a time,
// dequantized into the cache. PanelLayout describes the panels.
#include "microkernel.h"

namespace NNCLI_ISA {
namespace {

constexpr int few_rows(int) { return 4; }

// Calls body(k, weights) for each k-step of a panel, with the weights dequantized.
template <int Bits, int V, class Body>
NNCLI_INLINE void for_dequantized(const char* panel, int64_t k_size, int64_t block_size,
                                  Body body) {
  typedef uint32_t Words __attribute__((vector_size(kBytes)));
  for (int64_t at = 0; at < k_size;) {
    const float* scales = reinterpret_cast<const float*>(panel);
    panel += V * kBytes;
    for (const int64_t end = lesser(at + block_size, k_size); at < end; panel += V * kBytes) {
      Words words[V];
      NNCLI_UNROLL
      for (int v = 0; v < V; ++v) words[v] = load_as<Words>(panel + v * kBytes);
      for (int field = 0; field < 32 / Bits; ++field, ++at) {
        Floats weights[V];
        NNCLI_UNROLL
        for (int v = 0; v < V; ++v) {
          const Floats scale = load(scales + v * kLanes);
          if constexpr (Bits == 8) {
            weights[v] = to_floats((Ints)words[v] >> 24) * scale;
            words[v] <<= 8;
          } else {
            constexpr float kZero = kInt4ZeroPoint;
            const Floats stored = to_floats((Ints)words[v] & 15);
            weights[v] =
                kFusedMultiplyAdd ? fma(stored, scale, -kZero * scale) : (stored - kZero) * scale;
            words[v] >>= 4;
          }
        }
        body(at, weights);
      }
    }
  }
}

template <int Bits>
struct WeightOnly {
  template <int R, int V>
  struct WeightOnlyMicrokernel {
    static void run(const MicrokernelJob& job) {
      Floats acc[R][V];
      NNCLI_EACH(r, v) acc[r][v] = load(job.epilogue.bias + job.column + v * kLanes);
      const auto k_step = [&](int64_t at, const Floats* w) NNCLI_INLINE_LAMBDA {
        NNCLI_EACH(r, v) {
          const float x = reinterpret_cast<const float*>(job.starts[r])[at];
          acc[r][v] = fma(splat(x), w[v], acc[r][v]);
        }
      };
      for_dequantized<Bits, V>(job.weights, job.rows.run_length, job.block_size, k_step);
      finish_floats(acc, job);
    }
  };

  static constexpr MicrokernelTable kMicrokernels =
      microkernel_table<WeightOnlyMicrokernel, few_rows>();
};

template <int Bits, int V = kMaxVectors>
void dequantize_panel(float* to, const char* panel, int64_t vectors, int64_t k_size,
                      int64_t block_size) {
  if constexpr (V > 1)
    if (vectors < V) return dequantize_panel<Bits, V - 1>(to, panel, vectors, k_size, block_size);
  for_dequantized<Bits, V>(panel, k_size, block_size,
                           [=](int64_t at, const Floats* w) NNCLI_INLINE_LAMBDA {
                             NNCLI_UNROLL
                             for (int v = 0; v < V; ++v) store(to + (at * V + v) * kLanes, w[v]);
                           });
}

}  // namespace

void multiply_weight_only(const Rows& rows, const Panels& panels, const PanelLayout& layout,
                          Range range, const Epilogue& epilogue, const Destination& destination,
                          float* unpacked) {
  const int64_t k_size = rows.run_length;
  if (rows.count <= few_rows(0)) {
    MicrokernelJob job{rows, epilogue, destination};
    job.block_size = layout.block_size;
    return for_microtiles(
        job, panels, range,
        layout.bits == 4 ? WeightOnly<4>::kMicrokernels : WeightOnly<8>::kMicrokernels, few_rows(0),
        layout.panel_rows, nullptr, [](MicrokernelJob&, int) {}, activate_microtile);
  }
  const auto dequantize = layout.bits == 4 ? dequantize_panel<4> : dequantize_panel<8>;
  for_unpacked_panels(
      panels, range, layout.panel_rows, k_size, unpacked,
      [&](const char* words, int64_t vectors) {
        dequantize(unpacked, words, vectors, k_size, layout.block_size);
      },
      [&](const Panels& floats, Range panel, const void* next) {
        multiply_float32(rows, floats, panel, epilogue, destination, next);
      });
}

}  // namespace NNCLI_ISA
