// A float product whose weights are held as bfloat16. A lane's word has two terms, the first in its
// low half. A few rows widen them as they multiply. More rows share one panel at a time, widened
// into the cache.
#include "product_tile.h"

namespace NNCLI_ISA {
namespace {

constexpr int64_t kAhead = 2048;
// More groups of rows than these pay for a panel's trip through the cache.
constexpr int kMostGroups = 3;

NNCLI_INLINE Floats term_of(const char* words, int half) {
  typedef uint32_t Words __attribute__((vector_size(kBytes)));
  const Words both = load_as<Words>(words);
  return (Floats)(half ? both & 0xFFFF0000 : both << 16);
}

// With 16 registers it is assembly, since GCC would move the sums about and spill one.
NNCLI_INLINE void add_product(Floats& sum, Floats x, Floats w) {
#if NNCLI_VECTOR_BYTES == 32
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w));
#else
  sum = fma(x, w, sum);
#endif
}

template <int R, int V>
struct ShortTile {
  static void run(const TileJob& job) {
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
        for (int v = 0; v < V; ++v) w[v] = term_of(weights + v * kBytes, half);
        NNCLI_EACH(r, v) add_product(sums[r][v], splat(x[r][term + half]), w[v]);
        asm("" : "+r"(weights));  // loads the words again, since no register is free to keep them
      }
    }
    finish_floats(sums, job);
  }
};

constexpr TileTable kTiles = tile_table<ShortTile, float_rows>();

template <int V = kMaxVectors>
void widen_panel(float* to, const char* panel, int64_t vectors, int64_t depth) {
  if constexpr (V > 1)
    if (vectors < V) return widen_panel<V - 1>(to, panel, vectors, depth);
  for (int64_t term = 0; term < depth; term += 2, panel += V * kBytes, to += 2 * V * kLanes) {
    NNCLI_UNROLL
    for (int i = 0; i < 2 * V; ++i) store(to + i * kLanes, term_of(panel + i % V * kBytes, i / V));
  }
}

}  // namespace

void multiply_short(const Rows& rows, const Panels& panels, Range range, const Epilogue& epilogue,
                    const Destination& destination, float* decoded) {
  const int64_t depth = rows.run_length;
  const int tile_rows = float_rows(panels.vectors);
  if (rows.count <= kMostGroups * tile_rows) {
    TileJob job{rows, epilogue, destination};
    return for_tiles(
        job, panels, range, kTiles, tile_rows, depth / 2, nullptr, [](TileJob&, int) {},
        activate_tile);
  }
  for_decoded_panels(
      rows, panels, range, depth / 2, epilogue, destination, decoded,
      [&](const char* words, int64_t vectors) { widen_panel(decoded, words, vectors, depth); });
}

}  // namespace NNCLI_ISA
