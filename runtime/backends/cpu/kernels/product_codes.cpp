// A float product whose weights stay codes of 4 or 8 bits until they are in a register.
// A few rows decode as they multiply. More rows share one panel at a time, decoded into the cache.
#include "product_tile.h"

namespace NNCLI_ISA {
namespace {

constexpr int few_rows(int) { return 4; }

// Calls body(term, weights) for each row of a panel.
template <int Bits, int V, class Body>
NNCLI_INLINE void for_decoded(const char* panel, int64_t depth, int64_t span, Body body) {
  typedef uint32_t Words __attribute__((vector_size(kBytes)));
  for (int64_t term = 0; term < depth;) {
    const float* scales = reinterpret_cast<const float*>(panel);
    panel += V * kBytes;
    for (const int64_t end = lesser(term + span, depth); term < end; panel += V * kBytes) {
      Words words[V];
      NNCLI_UNROLL
      for (int v = 0; v < V; ++v) words[v] = load_as<Words>(panel + v * kBytes);
      for (int field = 0; field < 32 / Bits; ++field, ++term) {
        Floats weights[V];
        NNCLI_UNROLL
        for (int v = 0; v < V; ++v) {
          const Floats scale = load(scales + v * kLanes);
          if constexpr (Bits == 8) {
            weights[v] = to_floats((Ints)words[v] >> 24) * scale;
            words[v] <<= 8;
          } else {
            const Floats code = to_floats((Ints)words[v] & 15);
            weights[v] =
                kFusedMultiplyAdd ? fma(code, scale, -8.0f * scale) : (code - 8.0f) * scale;
            words[v] >>= 4;
          }
        }
        body(term, weights);
      }
    }
  }
}

template <int Bits>
struct Coded {
  template <int R, int V>
  struct Tile {
    static void run(const TileJob& job) {
      Floats sums[R][V];
      NNCLI_EACH(r, v) sums[r][v] = load(job.epilogue.bias + job.column + v * kLanes);
      const auto turn = [&](int64_t term, const Floats* w) NNCLI_INLINE_LAMBDA {
        NNCLI_EACH(r, v) {
          const float x = reinterpret_cast<const float*>(job.starts[r])[term];
          sums[r][v] = fma(splat(x), w[v], sums[r][v]);
        }
      };
      for_decoded<Bits, V>(job.weights, job.rows.run_length, job.span, turn);
      finish_floats(sums, job);
    }
  };

  static constexpr TileTable kTiles = tile_table<Tile, few_rows>();
};

template <int Bits, int V = kMaxVectors>
void decode_panel(float* to, const char* panel, int64_t vectors, int64_t depth, int64_t span) {
  if constexpr (V > 1)
    if (vectors < V) return decode_panel<Bits, V - 1>(to, panel, vectors, depth, span);
  for_decoded<Bits, V>(panel, depth, span, [=](int64_t term, const Floats* w) NNCLI_INLINE_LAMBDA {
    NNCLI_UNROLL
    for (int v = 0; v < V; ++v) store(to + (term * V + v) * kLanes, w[v]);
  });
}

}  // namespace

void multiply_codes(const Rows& rows, const Panels& panels, Coding coding, Range range,
                    const Epilogue& epilogue, const Destination& destination, float* decoded) {
  const int64_t depth = rows.run_length;
  const int64_t turns = depth * coding.bits / 32 + divide_up(depth, coding.span);
  if (rows.count <= few_rows(0)) {
    TileJob job{rows, epilogue, destination};
    job.span = coding.span;
    return for_tiles(
        job, panels, range, coding.bits == 4 ? Coded<4>::kTiles : Coded<8>::kTiles, few_rows(0),
        turns, nullptr, [](TileJob&, int) {}, activate_tile);
  }
  const auto decode = coding.bits == 4 ? decode_panel<4> : decode_panel<8>;
  for_decoded_panels(rows, panels, range, turns, epilogue, destination, decoded,
                     [&](const char* words, int64_t vectors) {
                       decode(decoded, words, vectors, depth, coding.span);
                     });
}

}  // namespace NNCLI_ISA
