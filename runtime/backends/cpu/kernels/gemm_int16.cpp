// The int16 GEMM of int16.h. One instruction multiplies two k-steps, and adds both to an int32
// accumulator. The epilogue scales that by its row's and its column's factors.
#include "int16.h"
#include "microkernel.h"

namespace NNCLI_ISA {

#if defined(__x86_64__) && NNCLI_VECTOR_BYTES >= 32
namespace {

template <int R, int V>
struct Int16Microkernel {
  static void run(const MicrokernelJob& job) {
    Ints acc[R][V];
    fetch_outputs<R, V>(job);
    kRegisters < 32 ? accumulate_apart(acc, job) : accumulate(acc, job);
    const auto* scales =
        reinterpret_cast<const float*>(job.weights + job.rows.run_length * V * kLanes);
    const float* bias = job.epilogue.bias;
    Floats real[R][V];
    NNCLI_EACH(r, v) {
      const Floats start = bias ? load(bias + job.column + v * kLanes) : Floats{};
      real[r][v] =
          fma(to_floats(acc[r][v]) * job.row_scales[job.row + r], load(scales + v * kLanes), start);
    }
    finish_floats(real, job);
  }

  // With few registers, the epilogue's needs would push some accumulators out of them.
  static __attribute__((noinline)) void accumulate_apart(Ints (&stored)[R][V],
                                                         const MicrokernelJob& job) {
    Ints acc[R][V];
    accumulate(acc, job);
    NNCLI_EACH(r, v) stored[r][v] = acc[r][v];
  }

  static NNCLI_INLINE void accumulate(Ints (&acc)[R][V], const MicrokernelJob& job) {
    NNCLI_EACH(r, v) acc[r][v] = Ints{};
    const auto* weights = reinterpret_cast<const int32_t*>(job.weights);
    const auto k_step = [&](const char* const* x, int64_t at) NNCLI_INLINE_LAMBDA {
      Ints w[V];
      next_weights(w, weights);
      NNCLI_EACH(r, v) acc[r][v] = dot_pairs(acc[r][v], splat(load_as<int32_t>(x[r] + at)), w[v]);
    };
    for_each_k<R, V>(job, {kOneRun, 1, job.rows.run_length}, k_step);
  }
};

// Without VNNI, AVX-512 multiplies int16 no faster than float32, so no plan asks for it there.
constexpr int int16_rows(int vectors) {
  return kBytes == 64 && kWideWeights ? 0 : byte_rows(vectors);
}

constexpr MicrokernelTable kMicrokernels = microkernel_table<Int16Microkernel, int16_rows>();

}  // namespace

void multiply_int16(const Int16Rows& quantized, int64_t count, int64_t k_size, const Panels& panels,
                    int64_t panel_rows, Range range, const Epilogue& epilogue,
                    const Destination& destination, const void* next) {
  // The run's length is in bytes here.
  const Rows rows{quantized.data,         count, count, quantized.row_bytes, 0, kOneRun, 1,
                  round_up(2 * k_size, 4)};
  MicrokernelJob job{rows, epilogue, destination};
  job.row_scales = quantized.scales;
  for_microtiles(
      job, panels, range, kMicrokernels, byte_rows(panels.vectors), panel_rows, next,
      [](MicrokernelJob&, int) {}, activate_microtile);
}
#else
// No plan asks for it on this instruction set.
void multiply_int16(const Int16Rows&, int64_t, int64_t, const Panels&, int64_t, Range,
                    const Epilogue&, const Destination&, const void*) {
  __builtin_trap();
}
#endif

NNCLI_KERNEL(winograd_2x2_int16, WinogradArgs) {
  NNCLI_BASE::winograd_with(multiply_int16, 2, args, context, tile);
}
NNCLI_KERNEL(winograd_4x4_int16, WinogradArgs) {
  NNCLI_BASE::winograd_with(multiply_int16, 4, args, context, tile);
}
NNCLI_KERNEL(attention_int16, AttentionArgs) {
  NNCLI_BASE::attend_with(multiply_int16, args, context, tile);
}

}  // namespace NNCLI_ISA
