// Unsigned inputs by signed weights. A run is read in whole quads, eights or, with wide weights,
// vectors, so some bytes after it are read too. They meet zero weights, or none.
#include "product_tile.h"

namespace NNCLI_ISA {
namespace {

NNCLI_INLINE int64_t widened_bytes(const Rows& rows) {
  return 2 * rows.run_count * ((rows.run_length + 3) & ~3);
}

template <bool Narrow>
NNCLI_INLINE Ints next_weights(const int32_t*& weights) {
  const int32_t* from = weights;
  weights += kLanes >> Narrow;
#ifdef NNCLI_WIDENS_WEIGHTS
  if (Narrow) return widen_pairs(from);
#endif
  return load(from);
}

template <int R, int V>
struct ByteTile {
  static void run(const TileJob& job) {
    const Epilogue& epilogue = job.epilogue;
    const RowQuantization* dynamic = job.destination.quantization;
    const int64_t dynamic_stride = job.destination.quantization_stride;
    Ints sums[R][V];
    NNCLI_EACH(r, v) sums[r][v] = load(epilogue.integer_bias + job.column + v * kLanes);
    if (dynamic) {
      fetch_outputs<R, V>(job);
      dynamic += job.row * dynamic_stride;
      NNCLI_EACH(r, v) sums[r][v] *= dynamic[r * dynamic_stride].zero_point - kByteShift;
    }
    if (const int32_t* offsets = epilogue.weight_offsets) {
      NNCLI_EACH(r, v) sums[r][v] += load(offsets + job.column + v * kLanes) * job.row_sums[r];
    }
    if constexpr (kByteBlocks)
      accumulate_blocks(sums, job, {job.rows.runs, job.rows.run_count, job.rows.run_length},
                        [](Ints sums, Ints x, Ints w) { return multiply_add(sums, x, w); });
    else if constexpr (kRegisters < 32)
      job.narrow ? accumulate_apart<true>(sums, job) : accumulate_apart<false>(sums, job);
    else
      accumulate<false>(sums, job);
    if (!epilogue.scales) return store_sums(sums, job);
    const float* scales = epilogue.scales + job.column;
    if (dynamic) {
      Floats real[R][V];
      NNCLI_EACH(r, v) {
        const Floats scale = load(scales + v * kLanes) * dynamic[r * dynamic_stride].scale;
        real[r][v] =
            fma(to_floats(sums[r][v]), scale, load(epilogue.bias + job.column + v * kLanes));
      }
      return finish_floats(real, job);
    }
    const int64_t offset = job.row * job.destination.stride + job.column;
    const Encoder encoder(epilogue.codes);
    NNCLI_EACH(r, v) sums[r][v] = encoder.round(to_floats(sums[r][v]) * load(scales + v * kLanes));
    if (!job.destination.residual) return store_codes(sums, encoder, job, offset);
    const Encoder final(epilogue.sum.codes);
    add_residual(sums, final, job, offset);
    store_codes(sums, final, job, offset);
  }

  static NNCLI_INLINE void store_sums(const Ints (&sums)[R][V], const TileJob& job) {
    const int64_t stride = job.destination.stride;
    uint8_t* y = static_cast<uint8_t*>(job.destination.y) + 4 * (job.row * stride + job.column);
    NNCLI_EACH(r, v)
      store(y + 4 * r * stride + v * kBytes, (Bytes)sums[r][v], 4 * job.columns - v * kBytes);
  }

  // The same arithmetic as on the stored codes, without their trip through memory.
  static NNCLI_INLINE void add_residual(Ints (&codes)[R][V], const Encoder& encoder,
                                        const TileJob& job, int64_t offset) {
    const ByteSum sum = job.epilogue.sum;
    const Codes own = job.epilogue.codes;
    const uint8_t* residual = static_cast<const uint8_t*>(job.destination.residual) + offset;
    const int64_t stride = job.destination.stride, last = job.columns - (V - 1) * kLanes;
    const Floats floor = splat(float(own.low - own.zero_point)),
                 start = splat(sum.offset + sum.a_scale * own.zero_point);
    NNCLI_EACH(r, v) {
      const Floats other =
          to_floats(widen(residual + r * stride + v * kLanes, v < V - 1 ? kLanes : last));
      codes[r][v] = encoder.round(fma(greater(floor, to_floats(codes[r][v])), splat(sum.a_scale),
                                      fma(other, splat(sum.b_scale), start)));
    }
  }

  static NNCLI_INLINE void store_codes(const Ints (&codes)[R][V], const Encoder& encoder,
                                       const TileJob& job, int64_t offset) {
    const int64_t stride = job.destination.stride, columns = job.columns;
    uint8_t* y = static_cast<uint8_t*>(job.destination.y) + offset;
    if (V < 4 && stride == V * kLanes &&
        columns == stride) {  // narrow rows that touch share a store
      NNCLI_UNROLL
      for (int first = 0; first < R * V; first += 4) {
        Ints four[4];
        NNCLI_UNROLL
        for (int i = 0; i < 4; ++i) four[i] = codes[(first + i) / V % R][(first + i) % V];
        store(y + first * kLanes, encoder.pack(four), (R * V - first) * kLanes);
      }
      return;
    }
    NNCLI_UNROLL
    for (int r = 0; r < R; ++r) {
      const Ints four[4] = {codes[r][0], codes[r][1 % V], codes[r][2 % V], codes[r][3 % V]};
      store(y + r * stride, encoder.pack(four), columns);
    }
  }

  // With few registers, the epilogue's needs would push some sums out of them for the whole loop.
  template <bool Narrow>
  static __attribute__((noinline)) void accumulate_apart(Ints (&stored)[R][V], const TileJob& job) {
    Ints sums[R][V];
    NNCLI_EACH(r, v) sums[r][v] = stored[r][v];
    accumulate<Narrow>(sums, job);
    NNCLI_EACH(r, v) stored[r][v] = sums[r][v];
  }

  template <bool Narrow>
  static NNCLI_INLINE void accumulate(Ints (&sums)[R][V], const TileJob& job) {
    const Rows& rows = job.rows;
    const Runs runs = kWideWeights ? Runs{kOneRun, 1, widened_bytes(rows)}
                                   : Runs{rows.runs, rows.run_count, rows.run_length};
    const auto* weights = reinterpret_cast<const int32_t*>(job.weights);
    const auto shifted = [](Ints x) { return kByteShift ? (Ints)((Bytes)x ^ kByteShift) : x; };
    const auto turn = [&](const char* const* x, int64_t at) NNCLI_INLINE_LAMBDA {
      Ints w[V];
      NNCLI_UNROLL
      for (int v = 0; v < V; ++v) {
        w[v] = next_weights<Narrow>(weights);
        NNCLI_IN_REGISTER(w[v]);
      }
      NNCLI_EACH(r, v)
        sums[r][v] = multiply_add(sums[r][v], shifted(splat(load_as<int32_t>(x[r] + at))), w[v]);
    };
    const auto two_turns = [&](const char* const* x, int64_t at) NNCLI_INLINE_LAMBDA {
      turn(x, at);
      turn(x, at + 4);
    };
    if constexpr (Narrow)  // two rows of weights are one line to prefetch
      for_turns<R, V, 8>(job, runs, two_turns);
    else
      for_turns<R, V>(job, runs, turn, by_lane(sums, weights, shifted));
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
  typedef uint16_t Wide __attribute__((vector_size(2 * kBytes)));
  const Rows rows = job.rows;
  for (int r = 0; r < count; ++r) {
    const auto* x = reinterpret_cast<const uint8_t*>(job.starts[r]);
    job.starts[r] = to;
    for (int64_t run = 0; run < rows.run_count; ++run, to += 2 * ((rows.run_length + 3) & ~3)) {
      for (int64_t at = 0; at < rows.run_length; at += kBytes) {
        const Wide wide = __builtin_convertvector(load(x + rows.runs[run] + at), Wide);
        std::memcpy(to + 2 * at, &wide, sizeof wide);
      }
    }
  }
}

}  // namespace

void multiply_bytes(const Rows& rows, const Panels& panels, Range range, const Epilogue& epilogue,
                    const Destination& destination, char* widened) {
  TileJob job{rows, epilogue, destination};
  job.narrow = panels.narrow;
  const auto prepare = [=](TileJob& job, int count) NNCLI_INLINE_LAMBDA {
    sum_rows(job, count);
    if (kWideWeights) widen_rows(job, count, widened);
  };
  const int64_t terms = rows.run_count * round_up(rows.run_length, greater(kTermsInLane, 4));
  const int64_t turns = terms / lesser(kTermsInLane, 4);
  for_tiles(job, panels, range, kTiles, byte_rows(panels.vectors), turns, nullptr, prepare,
            activate_tile);
}

}  // namespace NNCLI_ISA
