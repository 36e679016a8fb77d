// The float32 GEMM. Each k-step broadcasts one input of each row, and multiplies it by a row of
// the panel: a rank-1 update of the accumulators, which start from the bias.
#include "microkernel.h"

namespace NNCLI_ISA {
namespace {

template <int R, int V>
struct Float32Microkernel {
  static void run(const MicrokernelJob& job) {
    Floats acc[R][V];
    const float* bias = job.epilogue.bias;
    NNCLI_EACH(r, v) acc[r][v] = bias ? load(bias + job.column + v * kLanes) : Floats{};
    fetch_outputs<R, V>(job);
    const float* weights = reinterpret_cast<const float*>(job.weights);
    const auto k_step = [&](const char* const* x, int64_t at) NNCLI_INLINE_LAMBDA {
      Floats w[V];
      NNCLI_UNROLL
      for (int v = 0; v < V; ++v) w[v] = load(weights + v * kLanes);
      weights += V * kLanes;
      NNCLI_EACH(r, v)
        acc[r][v] = fma(splat(*reinterpret_cast<const float*>(x[r] + at)), w[v], acc[r][v]);
    };
    for_each_k<R, V>(job, {job.rows.runs, job.rows.run_count, job.rows.run_length * 4}, k_step,
                     by_lane(acc, weights, [](Floats x) { return x; }));
    finish_floats(acc, job);
  }
};

constexpr MicrokernelTable kMicrokernels = microkernel_table<Float32Microkernel, float_rows>();

}  // namespace

void multiply_float32(const Rows& rows, const Panels& panels, Range range, const Epilogue& epilogue,
                      const Destination& destination, const void* next) {
  MicrokernelJob job{rows, epilogue, destination};
  for_microtiles(
      job, panels, range, kMicrokernels, float_rows(panels.vectors),
      rows.run_count * rows.run_length, next, [](MicrokernelJob&, int) {}, activate_microtile);
}

}  // namespace NNCLI_ISA
