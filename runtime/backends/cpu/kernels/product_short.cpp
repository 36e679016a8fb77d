// A float product whose weights are held as bfloat16. A lane's word has two terms, the first in its
// low half.
#include "product_tile.h"

namespace NNCLI_ISA {
namespace {

constexpr int64_t kAhead = 2048;

template <int R, int V>
struct ShortTile {
  static void run(const TileJob& job) {
    typedef uint32_t Words __attribute__((vector_size(kBytes)));
    Floats sums[R][V];
    const float* x[R];
    NNCLI_EACH(r, v) sums[r][v] = load(job.epilogue.bias + job.column + v * kLanes);
    NNCLI_EACH(r, v) x[r] = reinterpret_cast<const float*>(job.starts[r]);
    fetch_outputs<R, V>(job);
    const char *weights = job.weights, *next = R < 3 ? weights + kAhead : job.prefetch;
    const int64_t depth = job.rows.run_length, step = R < 3 ? V * kBytes : job.prefetch_step;
    for (int64_t term = 0; term < depth; term += 2, weights += V * kBytes, next += step) {
      NNCLI_UNROLL
      for (int line = 0; line < (R < 3 ? V * kBytes : 1); line += 64)
        __builtin_prefetch(next + line, 0, 2);
      NNCLI_UNROLL
      for (int half = 0; half < 2; ++half) {
        Floats w[V];
        NNCLI_UNROLL
        for (int v = 0; v < V; ++v) {
          const Words words = load_as<Words>(weights + v * kBytes);
          w[v] = (Floats)(half ? words & 0xFFFF0000 : words << 16);
        }
        NNCLI_EACH(r, v) sums[r][v] = fma(splat(x[r][term + half]), w[v], sums[r][v]);
        asm("" : "+r"(weights));  // loads the words again, since no register is free to keep them
      }
    }
    finish_floats(sums, job);
  }
};

constexpr TileTable kTiles = tile_table<ShortTile, float_rows>();

}  // namespace

void multiply_short(const Rows& rows, const Panels& panels, Range range, const Epilogue& epilogue,
                    const Destination& destination) {
  TileJob job{rows, epilogue, destination};
  for_tiles(
      job, panels, range, kTiles, float_rows(panels.vectors), rows.run_length / 2, false,
      [](TileJob&, int) {}, activate_tile);
}

}  // namespace NNCLI_ISA
