// Unsigned inputs by signed weights. A run is read in whole quads, eights or, to widen it, half
// vectors, so some bytes after it are read too. They meet zero weights, or none.
#include "byte_epilogue.h"

namespace NNCLI_ISA {
namespace {

NNCLI_INLINE int64_t widened_bytes(const Rows& rows) {
  return 2 * rows.run_count * ((rows.run_length + 3) & ~3);
}

template <int R, int V>
struct ByteTile {
  static void run(const TileJob& job) {
    const Epilogue& epilogue = job.epilogue;
    const RowQuantization* dynamic = job.destination.quantization;
    const int64_t dynamic_stride = job.destination.quantization_stride;
    Ints sums[R][V];
    if (dynamic) {
      fetch_outputs<R, V>(job);
      dynamic += job.row * dynamic_stride;
    }
    if constexpr (kByteBlocks) {
      start(sums, job);
      accumulate_blocks(sums, job, {job.rows.runs, job.rows.run_count, job.rows.run_length},
                        [](Ints sums, Ints x, Ints w) { return multiply_add(sums, x, w); });
    } else if (kHasSafeQuads && job.extra) {
      accumulate_apart<kHasSafeQuads>(sums, job);
    } else if constexpr (kRegisters < 32) {
      accumulate_apart<false>(sums, job);
    } else {
      accumulate<false>(sums, job);
    }
    if (!epilogue.scales) return store_sums(sums, job);
    if (!dynamic) return requantize_tile(sums, job);
    Floats real[R][V];
    NNCLI_EACH(r, v) {
      const int64_t column = job.column + v * kLanes;
      const Floats scale = load(epilogue.scales + column) * dynamic[r * dynamic_stride].scale;
      real[r][v] = fma(to_floats(sums[r][v]), scale, load(epilogue.bias + column));
    }
    finish_floats(real, job);
  }

  // From the bias, and from what the zero points owe.
  static NNCLI_INLINE void start(Ints (&sums)[R][V], const TileJob& job) {
    NNCLI_EACH(r, v) sums[r][v] = load(job.epilogue.integer_bias + job.column + v * kLanes);
    if (const RowQuantization* dynamic = job.destination.quantization) {
      const int64_t stride = job.destination.quantization_stride;
      NNCLI_EACH(r, v) sums[r][v] *= dynamic[(job.row + r) * stride].zero_point - kByteShift;
    }
    if (const int32_t* offsets = job.epilogue.weight_offsets) {
      NNCLI_EACH(r, v) sums[r][v] += load(offsets + job.column + v * kLanes) * job.row_sums[r];
    }
  }

  static NNCLI_INLINE void store_sums(const Ints (&sums)[R][V], const TileJob& job) {
    const int64_t stride = job.destination.stride;
    uint8_t* y = static_cast<uint8_t*>(job.destination.y) + 4 * (job.row * stride + job.column);
    NNCLI_EACH(r, v)
      store(y + 4 * r * stride + v * kBytes, (Bytes)sums[r][v], 4 * job.columns - v * kBytes);
  }

  // With few registers, the epilogue's needs would push some sums out of them for the whole loop.
  template <bool Safe>
  static __attribute__((noinline)) void accumulate_apart(Ints (&stored)[R][V], const TileJob& job) {
    Ints sums[R][V];
    accumulate<Safe>(sums, job);
    if constexpr (Safe) add_excess_products(sums, job);
    NNCLI_EACH(r, v) stored[r][v] = sums[r][v];
  }

  template <bool Safe>
  static NNCLI_INLINE void accumulate(Ints (&sums)[R][V], const TileJob& job) {
    start(sums, job);
    const Rows& rows = job.rows;
    const Runs runs = kWideWeights && !Safe ? Runs{kOneRun, 1, widened_bytes(rows)}
                                            : Runs{rows.runs, rows.run_count, rows.run_length};
    const auto* weights = reinterpret_cast<const int32_t*>(job.weights);
    const auto shifted = [](Ints x) { return kByteShift ? (Ints)((Bytes)x ^ kByteShift) : x; };
    const auto turn = [&](const char* const* x, int64_t at) NNCLI_INLINE_LAMBDA {
      Ints w[V];
      next_weights(w, weights);
      NNCLI_EACH(r, v) {
        const Ints bytes = shifted(splat(load_as<int32_t>(x[r] + at)));
        if constexpr (Safe)
          sums[r][v] = dot_safe_quads(sums[r][v], bytes, w[v]);
        else
          sums[r][v] = multiply_add(sums[r][v], bytes, w[v]);
      }
    };
    for_each_k<R, V>(job, runs, turn, by_lane(sums, weights, shifted));
  }

  static NNCLI_INLINE void add_excess_products(Ints (&sums)[R][V], const TileJob& job) {
    const ExcessProducts& extra = *job.extra;
    const int32_t* starts = extra.starts + uint64_t(job.column) / kLanes;
    NNCLI_UNROLL
    for (int v = 0; v < V; ++v) {
      for (int64_t turn = starts[v]; turn < starts[v + 1]; ++turn) {
        const int64_t at = job.rows.runs[extra.places[2 * turn]] + extra.places[2 * turn + 1];
        Ints w = load(extra.weights + turn * kLanes);
        NNCLI_IN_REGISTER(w);
        NNCLI_UNROLL
        for (int r = 0; r < R; ++r)
          sums[r][v] = dot_safe_quads(sums[r][v], splat(load_as<int32_t>(job.starts[r] + at)), w);
      }
    }
  }
};

constexpr TileTable kTiles = tile_table<ByteTile, byte_rows>();

// Weights with a zero point owe it times the sum of the row.
NNCLI_INLINE void sum_rows(TileJob& job, int rows) {
  if (!job.epilogue.weight_offsets) return;
  constexpr int kGroup = kLanes < kMaxRows ? kLanes : kMaxRows;
  for (int first = 0; first < rows; first += kGroup) {
    Ints sums[kGroup] = {};
    for (int64_t run = 0; run < job.rows.run_count; ++run) {
      for_vectors<kBytes>(job.rows.run_length, [&](int64_t at, int64_t count) NNCLI_INLINE_LAMBDA {
        NNCLI_UNROLL
        for (int r = 0; r < kGroup; ++r) {
          if (first + r >= rows) break;
          const auto* x =
              reinterpret_cast<const uint8_t*>(job.starts[first + r] + job.rows.runs[run]);
          sums[r] = dot(sums[r], as_quads((Ints)load(x + at, count)), unit_weights());
        }
      });
    }
    // Each round halves the vectors, until lane i of the one that is left belongs to row i %
    // kGroup.
    NNCLI_UNROLL
    for (int round = 1; round <= __builtin_ctz(kGroup); ++round) {
      NNCLI_UNROLL
      for (int r = 0; r < kGroup >> round; ++r) {
        const Floats a = (Floats)sums[r], b = (Floats)sums[r + (kGroup >> round)];
        sums[r] = (Ints)zip_low(a, b) + (Ints)zip_high(a, b);
      }
    }
    typedef int32_t Group __attribute__((vector_size(4 * kGroup)));
    Group parts[kLanes / kGroup], total{};
    std::memcpy(parts, sums, sizeof parts);
    for (const Group& part : parts) total += part;
    if (kByteShift) {  // the zeros after each run were shifted too
      const int64_t zeros = round_up(job.rows.run_length, kBytes) - job.rows.run_length;
      total += int32_t(kByteShift * zeros * job.rows.run_count);
    }
    std::memcpy(job.row_sums + first, &total, sizeof total);
  }
}

// Copies the rows as 16-bit numbers, with their runs end to end, and points the job at the copies.
NNCLI_INLINE void widen_rows(TileJob& job, int count, char* to) {
  typedef uint16_t Wide __attribute__((vector_size(kBytes)));
  const Rows rows = job.rows;
  for (int r = 0; r < count; ++r) {
    const auto* x = reinterpret_cast<const uint8_t*>(job.starts[r]);
    job.starts[r] = to;
    for (int64_t run = 0; run < rows.run_count; ++run, to += 2 * ((rows.run_length + 3) & ~3)) {
      const uint8_t* from = x + rows.runs[run];
      for (int64_t at = 0; at < rows.run_length; at += kBytes / 2) {
        const Wide wide = load_widened<Wide>(from + at);
        std::memcpy(to + 2 * at, &wide, sizeof wide);
      }
    }
  }
}

}  // namespace

void multiply_bytes(const Rows& rows, const Panels& panels, Range range, const Epilogue& epilogue,
                    const Destination& destination, char* widened) {
  TileJob job{rows, epilogue, destination};
  const bool widens = kWideWeights && !panels.extra.starts;
  job.extra = panels.extra.starts ? &panels.extra : nullptr;
  const auto prepare = [=](TileJob& job, int count) NNCLI_INLINE_LAMBDA {
    sum_rows(job, count);
    if (widens) widen_rows(job, count, widened);
  };
  const int64_t terms = rows.run_count * round_up(rows.run_length, greater(kTermsInLane, 4));
  const int64_t turns = terms / (widens ? kTermsInLane : 4);
  for_tiles(job, panels, range, kTiles, byte_rows(panels.vectors), turns, nullptr, prepare,
            activate_tile);
}

}  // namespace NNCLI_ISA
