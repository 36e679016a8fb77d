#include "product_tile.h"

namespace NNCLI_ISA {
namespace {

template <int R, int V>
struct FloatTile {
  static void run(const TileJob& job) {
    Floats sums[R][V];
    const float* bias = job.epilogue.bias;
    NNCLI_EACH(r, v) sums[r][v] = bias ? load(bias + job.column + v * kLanes) : Floats{};
    fetch_outputs<R, V>(job);
    const float* weights = reinterpret_cast<const float*>(job.weights);
    const auto turn = [&](const char* const* x, int64_t at) NNCLI_INLINE_LAMBDA {
      Floats w[V];
      NNCLI_UNROLL
      for (int v = 0; v < V; ++v) w[v] = load(weights + v * kLanes);
      weights += V * kLanes;
      NNCLI_EACH(r, v)
        sums[r][v] = fma(splat(*reinterpret_cast<const float*>(x[r] + at)), w[v], sums[r][v]);
    };
    for_each_k<R, V>(job, {job.rows.runs, job.rows.run_count, job.rows.run_length * 4}, turn,
                    by_lane(sums, weights, [](Floats x) { return x; }));
    finish_floats(sums, job);
  }
};

constexpr TileTable kTiles = tile_table<FloatTile, float_rows>();

}  // namespace

void multiply_floats(const Rows& rows, const Panels& panels, Range range, const Epilogue& epilogue,
                     const Destination& destination, const void* next) {
  TileJob job{rows, epilogue, destination};
  for_tiles(
      job, panels, range, kTiles, float_rows(panels.vectors), rows.run_count * rows.run_length,
      next, [](TileJob&, int) {}, activate_tile);
}

}  // namespace NNCLI_ISA
