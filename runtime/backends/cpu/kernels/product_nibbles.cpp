// Signed bytes by unsigned weights of 4 bits, which are taken apart in registers. The sums of each
// block are exact, and are then scaled and added up as floats.
//
// For each block, a panel has a row of scales and then a row for every eight terms. A lane's bytes
// hold the even ones in their low halves, and the odd ones in their high halves. The weights count
// from a zero point of 8. If any has another, the panel ends with a row for each block of what
// that adds, for each unit of the block's input.
#include "product_tile.h"

namespace NNCLI_ISA {
namespace {

constexpr int most_rows(int vectors) { return vectors <= kNibbleVectors ? kNibbleRows : 0; }

template <int R, int V>
struct NibbleTile {
  static void run(const TileJob& job) {
    const int64_t depth = job.rows.run_length, span = job.span;
    const char *weights = job.weights, *x[R];
    NNCLI_UNROLL
    for (int r = 0; r < R; ++r) x[r] = job.starts[r];
    const auto block_of = [&](int r, int64_t at) NNCLI_INLINE_LAMBDA -> const BlockQuantization& {
      return *reinterpret_cast<const BlockQuantization*>(x[r] + at);
    };
    const auto row = [&](const char* start, int v) { return load_as<Floats>(start + v * kBytes); };
    Floats totals[R][V];
    NNCLI_EACH(r, v) totals[r][v] = load(job.epilogue.bias + job.column + v * kLanes);
    int64_t block = depth;
    for (int64_t at = 0; at < depth; block += sizeof(BlockQuantization)) {
      const char* scales = weights;
      weights += V * kBytes;
      Ints sums[R][V];
      NNCLI_EACH(r, v) sums[r][v] = splat(block_of(r, block).start);
      const int64_t end = lesser(at + span, depth);
      do add_terms(sums, x, at, lesser(end, at + kMostNibbleTerms), weights);
      while (at < end);
      NNCLI_EACH(r, v) {
        const Floats scale = row(scales, v) * block_of(r, block).scale;
        totals[r][v] = fma(to_floats(sums[r][v]), scale, totals[r][v]);
      }
    }
    for (int64_t at = depth; job.has_offsets && at < block; at += sizeof(BlockQuantization)) {
      NNCLI_EACH(r, v) {
        const float input = block_of(r, at).scale * (block_of(r, at).start * -0.125f);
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

  static NNCLI_INLINE void add_terms(Ints (&sums)[R][V], const char* const* x, int64_t& at,
                                     int64_t end, const char*& weights) {
    Ints parts[R][V];
    NNCLI_EACH(r, v) parts[r][v] = start_nibbles(sums[r][v]);
    do {
      asm("" : "+r"(at));
      if (R < kNibbleRows) __builtin_prefetch(weights + 2048);  // few rows wait for the memory
      NNCLI_UNROLL
      for (int half = 0; half < 2; ++half) {
        Ints w[V];
        NNCLI_UNROLL
        for (int v = 0; v < V; ++v) {
          w[v] = load_as<Ints>(weights + v * kBytes) >> 4 * half & 0x0F0F0F0F;
          NNCLI_IN_REGISTER(w[v]);
        }
        NNCLI_EACH(r, v)
          parts[r][v] =
              dot_nibbles(parts[r][v], w[v], splat(load_as<int32_t>(x[r] + at + 4 * half)));
      }
      weights += V * kBytes;
    } while ((at += 8) < end);
    NNCLI_EACH(r, v) sums[r][v] = end_nibbles(sums[r][v], parts[r][v]);
  }
};

constexpr TileTable kTiles = tile_table<NibbleTile, most_rows>();

}  // namespace

void multiply_nibbles(const Rows& rows, const Panels& panels, Coding coding, Range range,
                      const Epilogue& epilogue, const Destination& destination) {
  TileJob job{rows, epilogue, destination};
  job.span = coding.span, job.has_offsets = coding.has_offsets;
  const int64_t blocks = divide_up(rows.run_length, coding.span);
  for_tiles(
      job, panels, range, kTiles, kNibbleRows,
      rows.run_length / 8 + blocks * (1 + coding.has_offsets), false, [](TileJob&, int) {},
      activate_tile);
}

}  // namespace NNCLI_ISA
