// The int4 GEMM: int8 inputs by unsigned 4-bit weights, which are taken apart in registers. Each
// quantization block is accumulated exactly, and is then scaled and added to a float total.
//
// For each block, a panel has a row of scales and then a row for every eight k-steps. A lane's
// bytes hold the even ones in their low halves, and the odd ones in their high halves. The weights
// count from kInt4ZeroPoint. If any has another zero point, the panel ends with a row for each
// block of what that adds, for each unit of the block's input. Scales that bfloat16 holds exactly
// share a row between two blocks, the first in the low halves.
#include "microkernel.h"

namespace NNCLI_ISA {
namespace {

constexpr int most_rows(int vectors) { return vectors <= kNibbleVectors ? kNibbleRows : 0; }

constexpr int64_t kUsualBlockSize = 32, kAhead = 2048;

template <int R, int V>
struct Int4Microkernel {
  using Starts = const char* [R];
  // With few registers, the totals had better stay in memory than trade places with the exact
  // accumulators.
  static constexpr bool kTotalsInMemory = kRegisters < 32 && R > 2;
  // Whole groups of rows share the fetching of the next panel. Or else a batch of a few sequences
  // would wait for the memory in its first group, and leave it idle in the others.
  static constexpr bool kFetchesNextPanel = R == kNibbleRows && kBytes >= 32;

  static NNCLI_INLINE const BlockQuantization& block_at(const char* row, int64_t at) {
    return *reinterpret_cast<const BlockQuantization*>(row + at);
  }

  // Calls sum(accumulators, first k, offset of the input's BlockQuantization, weights) for each
  // block. Returns where the weights end.
  template <class Sum>
  static NNCLI_INLINE const char* add_blocks(Floats (&totals)[R][V], const MicrokernelJob& job,
                                             const Starts& x, int64_t block_size, Sum sum) {
    typedef uint32_t Words __attribute__((vector_size(kBytes)));
    const int64_t k_size = job.rows.run_length;
    const bool paired = job.has_bfloat16_scales;
    const char *weights = job.weights, *scales = weights;
    bool is_second = false;
    for (int64_t at = 0, block = k_size; at < k_size;
         at += block_size, block += sizeof(BlockQuantization)) {
      if (!is_second) scales = weights, weights += V * kBytes;
      Ints acc[R][V];
      sum(acc, at, block, weights);
      NNCLI_UNROLL
      for (int v = 0; v < V; ++v) {
        Words bits = load_as<Words>(scales + v * kBytes);
        if (paired) bits = is_second ? bits & 0xFFFF0000 : bits << 16;
        NNCLI_UNROLL
        for (int r = 0; r < R; ++r)
          totals[r][v] =
              fma(to_floats(acc[r][v]), (Floats)bits * block_at(x[r], block).scale, totals[r][v]);
      }
      is_second ^= paired;
      if (kTotalsInMemory) asm("" ::: "memory");
    }
    return weights;
  }

  static void run(const MicrokernelJob& job) {
    const int64_t k_size = job.rows.run_length, block_size = job.block_size;
    Starts x;
    NNCLI_UNROLL
    for (int r = 0; r < R; ++r) x[r] = job.starts[r];
    const auto block_of = [&](int r, int64_t at) NNCLI_INLINE_LAMBDA -> const BlockQuantization& {
      return block_at(x[r], at);
    };
    const auto row = [&](const char* start, int v) { return load_as<Floats>(start + v * kBytes); };
    fetch_outputs<R, V>(job);
    Floats storage[R][V], (*address)[R][V] = &storage;
    if (kTotalsInMemory) asm("" : "+r"(address));
    Floats(&totals)[R][V] = *address;
    NNCLI_EACH(r, v) totals[r][v] = load(job.epilogue.bias + job.column + v * kLanes);
    const char* prefetch = job.prefetch;
    const auto sum_usual = [&](Ints(&acc)[R][V], int64_t at, int64_t block,
                               const char*& weights) NNCLI_INLINE_LAMBDA {
      NNCLI_EACH(r, v) acc[r][v] = start_nibbles(splat(block_of(r, block).start));
      NNCLI_UNROLL
      for (int term = 0; term < kUsualBlockSize; term += 8, prefetch += job.prefetch_step) {
        if (kFetchesNextPanel) __builtin_prefetch(prefetch, 0, 2);
        if (kFetchesNextPanel && V * kBytes > 64) __builtin_prefetch(prefetch + 64, 0, 2);
        add_eight(acc, x, at + term, weights);
      }
      prefetch += job.prefetch_step >> job.has_bfloat16_scales;  // for the block's row of scales
      NNCLI_EACH(r, v) acc[r][v] = end_nibbles(splat(block_of(r, block).start), acc[r][v]);
    };
    const auto sum_any = [&](Ints(&acc)[R][V], int64_t at, int64_t block, const char*& weights)
                             NNCLI_INLINE_LAMBDA {
                               NNCLI_EACH(r, v) acc[r][v] = splat(block_of(r, block).start);
                               const int64_t end = lesser(at + block_size, k_size);
                               do
                                 add_terms(acc, x, at, lesser(end, at + kMostNibbleTerms), weights);
                               while (at < end);
                             };
    const char* weights = block_size == kUsualBlockSize && k_size % block_size == 0
                              ? add_blocks(totals, job, x, kUsualBlockSize, sum_usual)
                              : add_blocks(totals, job, x, block_size, sum_any);
    const int64_t block = k_size + divide_up(k_size, block_size) * sizeof(BlockQuantization);
    for (int64_t at = k_size; job.has_offsets && at < block; at += sizeof(BlockQuantization)) {
      NNCLI_EACH(r, v) {
        const float input =
            block_of(r, at).scale * (block_of(r, at).start * (-1.0f / kInt4ZeroPoint));
        totals[r][v] = fma(row(weights, v), splat(input), totals[r][v]);
      }
      weights += V * kBytes;
    }
    if (const float* column_sums = job.epilogue.scales) {
      NNCLI_EACH(r, v)
        totals[r][v] -= load(column_sums + job.column + v * kLanes) * block_of(r, block).scale;
    }
    finish_floats(totals, job);
  }

  static NNCLI_INLINE void add_terms(Ints (&acc)[R][V], const Starts& x, int64_t& at, int64_t end,
                                     const char*& weights) {
    Ints parts[R][V];
    NNCLI_EACH(r, v) parts[r][v] = start_nibbles(acc[r][v]);
    do {
      asm("" : "+r"(at));
      add_eight(parts, x, at, weights);
    } while ((at += 8) < end);
    NNCLI_EACH(r, v) acc[r][v] = end_nibbles(acc[r][v], parts[r][v]);
  }

  static NNCLI_INLINE void add_eight(Ints (&parts)[R][V], const Starts& x, int64_t at,
                                     const char*& weights) {
    // Few rows wait for the memory. With AVX-512 a row of the panel is several lines, and one
    // prefetch for all of them is faster than one for each, since the hardware fills in the rest.
    if (R < kNibbleRows && kBytes == 64) __builtin_prefetch(weights + 2 * kAhead, 0, 2);
    if (R < kNibbleRows && kBytes < 64) __builtin_prefetch(weights + kAhead);
#ifdef NNCLI_HAS_DOT_BY_LANE
    Ints inputs[R], even[V], odd[V], low_halves = splat(0x0F0F0F0F);
    asm("" : "+w"(low_halves));  // or GCC makes it anew for each use
    NNCLI_UNROLL
    for (int r = 0; r < R; ++r)  // GCC would spend an instruction on clearing the unused half
      asm("ldr %d0, %1" : "=w"(inputs[r]) : "m"(*reinterpret_cast<const char (*)[8]>(x[r] + at)));
    // A core that issues in order waits for a result that is used at once. So all the weights are
    // taken apart first, if there are registers for that.
    constexpr int kTogether = R * V < 12 ? V : 1;
    NNCLI_UNROLL
    for (int first = 0; first < V; first += kTogether) {
      NNCLI_UNROLL
      for (int v = first; v < first + kTogether; ++v) odd[v] = load_as<Ints>(weights + v * kBytes);
      NNCLI_UNROLL
      for (int v = first; v < first + kTogether; ++v) {
        even[v] = odd[v] & low_halves;
        NNCLI_IN_REGISTER(even[v]);
        asm volatile("ushr %0.16b, %0.16b, 4" : "+w"(odd[v]));
      }
      NNCLI_EACH(r, v) {
        if (v / kTogether == first) parts[r][v] = dot_by_lane<0>(parts[r][v], inputs[r], even[v]);
      }
      NNCLI_EACH(r, v) {
        if (v / kTogether == first) parts[r][v] = dot_by_lane<1>(parts[r][v], inputs[r], odd[v]);
      }
    }
#else
    NNCLI_UNROLL
    for (int half = 0; half < 2; ++half) {
      Ints w[V];
      NNCLI_UNROLL
      for (int v = 0; v < V; ++v) {
        w[v] = load_as<Ints>(weights + v * kBytes) >> 4 * half & 0x0F0F0F0F;
        NNCLI_IN_REGISTER(w[v]);
      }
      NNCLI_EACH(r, v)
        parts[r][v] = dot_nibbles(parts[r][v], w[v], splat(load_as<int32_t>(x[r] + at + 4 * half)));
    }
#endif
    weights += V * kBytes;
  }
};

constexpr MicrokernelTable kMicrokernels = microkernel_table<Int4Microkernel, most_rows>();

}  // namespace

void multiply_int4(const Rows& rows, const Panels& panels, const PanelLayout& layout, Range range,
                   const Epilogue& epilogue, const Destination& destination) {
  MicrokernelJob job{rows, epilogue, destination};
  job.most_prefetch_step = panels.vectors * kBytes;
  job.block_size = layout.block_size;
  job.has_offsets = layout.has_offsets;
  job.has_bfloat16_scales = layout.has_bfloat16_scales;
  for_microtiles(
      job, panels, range, kMicrokernels, kNibbleRows, layout.panel_rows, nullptr,
      [](MicrokernelJob&, int) {}, activate_microtile);
}

}  // namespace NNCLI_ISA
