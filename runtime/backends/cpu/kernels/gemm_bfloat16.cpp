// A GEMM whose inputs and weights are rounded to bfloat16. The accumulators are float32.
// Each run of a row is padded with zeros to whole lanes, as the weights are.
#include "microkernel.h"

namespace NNCLI_ISA {

#if defined(NNCLI_MULTIPLIES_BY_LANE) || NNCLI_VECTOR_BYTES == 64
namespace {

#ifdef __x86_64__
// These are assembly, so that the rest of the file needs no more than AVX-512.
NNCLI_INLINE Floats dot_bfloats(Floats acc, Ints x, Ints w) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(acc) : "v"(x), "v"(w));
  return acc;
}

NNCLI_INLINE Bytes to_bfloats(Floats first, Floats second) {
  Bytes both;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(first), "v"(second));
  return both;
}
#else
NNCLI_INLINE Floats dot_bfloats(Floats acc, Ints x, Ints w) {
  return vbfmmlaq_f32(acc, vreinterpretq_bf16_s32(x), vreinterpretq_bf16_s32(w));
}

NNCLI_INLINE Bytes to_bfloats(Floats first, Floats second) {
  return vreinterpretq_u8_bf16(vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(first), second));
}
#endif

template <int R, int V>
struct Bfloat16Microkernel {
  static void run(const MicrokernelJob& job) {
    Floats acc[R][V];
    const float* bias = job.epilogue.bias;
    NNCLI_EACH(r, v) acc[r][v] = bias ? load(bias + job.column + v * kLanes) : Floats{};
    fetch_outputs<R, V>(job);
    const Runs runs{kOneRun, 1, job.rows.run_count * job.copy_run_bytes};
    if constexpr (kBfloatTerms == 4) {
      accumulate_blocks(acc, job, runs, dot_bfloats);
    } else {
      const auto* weights = reinterpret_cast<const int32_t*>(job.weights);
      for_each_k<R, V>(job, runs, [&](const char* const* x, int64_t at) NNCLI_INLINE_LAMBDA {
        Ints w[V];
        NNCLI_UNROLL
        for (int v = 0; v < V; ++v) w[v] = load(weights + v * kLanes);
        weights += V * kLanes;
        NNCLI_EACH(r, v)
          acc[r][v] = dot_bfloats(acc[r][v], splat(load_as<int32_t>(x[r] + at)), w[v]);
      });
    }
    finish_floats(acc, job);
  }
};

constexpr MicrokernelTable kMicrokernels = microkernel_table<Bfloat16Microkernel, float_rows>();

// Copies the rows with their runs end to end, and points the job at the copies.
NNCLI_INLINE void round_rows(MicrokernelJob& job, int count, char* start) {
  const Rows rows = job.rows;
  const int64_t run_bytes = job.copy_run_bytes;
  auto* to = reinterpret_cast<uint8_t*>(start);
  for (int r = 0; r < count; ++r) {
    const char* row = job.starts[r];
    job.starts[r] = reinterpret_cast<char*>(to);
    for (int64_t run = 0; run < rows.run_count; ++run, to += run_bytes) {
      const auto* x = reinterpret_cast<const float*>(row + rows.runs[run]);
      for_vectors<2 * kLanes>(rows.run_length, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
        const Floats second = n > kLanes ? load(x + at + kLanes, n - kLanes) : Floats{};
        store(to + 2 * at, to_bfloats(load(x + at, n), second));
      });
    }
  }
}

}  // namespace

void multiply_bfloat16(const Rows& rows, const Panels& panels, Range range,
                       const Epilogue& epilogue, const Destination& destination, RowCopies copies,
                       const void* next) {
  MicrokernelJob job{rows, epilogue, destination};
  job.copy_run_bytes = copies.run_bytes;
  const int64_t panel_rows = rows.run_count * copies.run_bytes / 4;
  for_microtiles(
      job, panels, range, kMicrokernels, float_rows(panels.vectors), panel_rows, next,
      [=](MicrokernelJob& job, int count)
          NNCLI_INLINE_LAMBDA { round_rows(job, count, copies.data); },
      activate_microtile);
}
#else
// With kBfloatTerms at 0, no plan asks for it.
void multiply_bfloat16(const Rows&, const Panels&, Range, const Epilogue&, const Destination&,
                       RowCopies, const void*) {
  __builtin_trap();
}
#endif

}  // namespace NNCLI_ISA
