// The int8 GEMM: uint8 inputs by int8 weights, in exact int32 accumulators. A run is read in whole
// quads, eights or, to widen it, half vectors, so some bytes after it are read too. They meet zero
// weights, or none. An instruction set with no int8 dot product widens both sides to int16, unless
// formats/saturation.py has made the weights safe for its saturating multiply-add.
#include "int8_epilogue.h"

namespace NNCLI_ISA {
namespace {

// `multiply_short` takes a K up to the first, if there are enough rows for its overlap to be cheap.
constexpr int64_t kShortK = 192, kManyRows = 48;
// With few registers, the code for the weights' zero point makes it spill accumulators.
constexpr bool kShortHasOffsets = kRegisters == 32;

template <int R, int V>
struct Int8Microkernel {
  static void run(const MicrokernelJob& job) {
    const Epilogue& epilogue = job.epilogue;
    const RowQuantization* dynamic = job.destination.quantization;
    const int64_t dynamic_stride = job.destination.quantization_stride;
    Ints acc[R][V];
    if (dynamic) {
      fetch_outputs<R, V>(job);
      dynamic += job.row * dynamic_stride;
    }
    if (kHasSafeQuads && job.extra) {
      accumulate_apart<kHasSafeQuads>(acc, job);
    } else if constexpr (kRegisters < 32) {
      accumulate_apart<false>(acc, job);
    } else {
      accumulate<false>(acc, job);
    }
    if (!epilogue.scales) return store_accumulators(acc, job);
    if (!dynamic) return requantize_microtile(acc, job);
    Floats real[R][V];
    NNCLI_EACH(r, v) {
      const int64_t column = job.column + v * kLanes;
      const Floats scale = load(epilogue.scales + column) * dynamic[r * dynamic_stride].scale;
      real[r][v] = fma(to_floats(acc[r][v]), scale, load(epilogue.bias + column));
    }
    finish_floats(real, job);
  }

  // Starts the accumulators from the bias and the corrections for the zero points.
  static NNCLI_INLINE void start(Ints (&acc)[R][V], const MicrokernelJob& job) {
    NNCLI_EACH(r, v) acc[r][v] = load(job.epilogue.integer_bias + job.column + v * kLanes);
    if (const RowQuantization* dynamic = job.destination.quantization) {
      const int64_t stride = job.destination.quantization_stride;
      NNCLI_EACH(r, v) acc[r][v] *= dynamic[(job.row + r) * stride].zero_point - kByteShift;
    }
    if (const int32_t* offsets = job.epilogue.weight_offsets) {
      NNCLI_EACH(r, v) acc[r][v] += load(offsets + job.column + v * kLanes) * job.row_sums[r];
    }
  }

  static NNCLI_INLINE void store_accumulators(const Ints (&acc)[R][V], const MicrokernelJob& job) {
    const int64_t stride = job.destination.stride;
    uint8_t* y = static_cast<uint8_t*>(job.destination.y) + 4 * (job.row * stride + job.column);
    NNCLI_EACH(r, v)
      store(y + 4 * r * stride + v * kBytes, (Bytes)acc[r][v], 4 * job.columns - v * kBytes);
  }

  // With few registers, the epilogue's needs would push some accumulators out of them for the whole
  // loop.
  template <bool Safe>
  static __attribute__((noinline)) void accumulate_apart(Ints (&stored)[R][V],
                                                         const MicrokernelJob& job) {
    Ints acc[R][V];
    accumulate<Safe>(acc, job);
    if constexpr (Safe) add_excess_products(acc, job);
    NNCLI_EACH(r, v) stored[r][v] = acc[r][v];
  }

  template <bool Safe>
  static NNCLI_INLINE void accumulate(Ints (&acc)[R][V], const MicrokernelJob& job) {
    start(acc, job);
    if constexpr (kByteBlocks) {
      accumulate_blocks(acc, job, {job.rows.runs, job.rows.run_count, job.rows.run_length},
                        [](Ints acc, Ints x, Ints w) { return multiply_add(acc, x, w); });
    } else {
      accumulate_words<Safe>(acc, job);
    }
  }

  template <bool Safe>
  static NNCLI_INLINE void accumulate_words(Ints (&acc)[R][V], const MicrokernelJob& job) {
    const Rows& rows = job.rows;
    const Runs runs = kWideWeights && !Safe ? Runs{kOneRun, 1, rows.run_count * job.copy_run_bytes}
                                            : Runs{rows.runs, rows.run_count, rows.run_length};
    const auto* weights = reinterpret_cast<const int32_t*>(job.weights);
    const auto shifted = [](Ints x) { return kByteShift ? (Ints)((Bytes)x ^ kByteShift) : x; };
    const auto k_step = [&](const char* const* x, int64_t at) NNCLI_INLINE_LAMBDA {
      Ints w[V];
      next_weights(w, weights);
      NNCLI_EACH(r, v) {
        const Ints bytes = shifted(splat(load_as<int32_t>(x[r] + at)));
        if constexpr (Safe)
          acc[r][v] = dot_safe_quads(acc[r][v], bytes, w[v]);
        else
          acc[r][v] = multiply_add(acc[r][v], bytes, w[v]);
      }
    };
    for_each_k<R, V>(job, runs, k_step, by_lane(acc, weights, shifted));
  }

  static NNCLI_INLINE void add_excess_products(Ints (&acc)[R][V], const MicrokernelJob& job) {
    const ExcessProducts& extra = *job.extra;
    const int32_t* starts = extra.starts + uint64_t(job.column) / kLanes;
    NNCLI_UNROLL
    for (int v = 0; v < V; ++v) {
      for (int64_t k_step = starts[v]; k_step < starts[v + 1]; ++k_step) {
        const int64_t at = job.rows.runs[extra.places[2 * k_step]] + extra.places[2 * k_step + 1];
        Ints w = load(extra.weights + k_step * kLanes);
        NNCLI_IN_REGISTER(w);
        NNCLI_UNROLL
        for (int r = 0; r < R; ++r)
          acc[r][v] = dot_safe_quads(acc[r][v], splat(load_as<int32_t>(job.starts[r] + at)), w);
      }
    }
  }
};

constexpr MicrokernelTable kMicrokernels = microkernel_table<Int8Microkernel, byte_rows>();

// Sums each row, since the correction for the weights' zero point is a multiple of that sum.
NNCLI_INLINE void sum_rows(MicrokernelJob& job, int rows) {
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

// Copies the rows as int16, with their runs end to end, and points the job at the copies.
NNCLI_INLINE void widen_rows(MicrokernelJob& job, int count, char* to) {
  typedef uint16_t Wide __attribute__((vector_size(kBytes)));
  const Rows rows = job.rows;
  const int64_t run_bytes = job.copy_run_bytes;
  for (int r = 0; r < count; ++r) {
    const auto* x = reinterpret_cast<const uint8_t*>(job.starts[r]);
    job.starts[r] = to;
    for (int64_t run = 0; run < rows.run_count; ++run, to += run_bytes) {
      const uint8_t* from = x + rows.runs[run];
      for (int64_t at = 0; at < rows.run_length; at += kBytes / 2) {
        const Wide wide = load_widened<Wide>(from + at);
        std::memcpy(to + 2 * at, &wide, sizeof wide);
      }
    }
  }
}

// Computes a GEMM with a short K, whose epilogue only requantizes. There a call for each microtile,
// with its tests of what the epilogue has, would take up to a third of the time. So this has the
// loops around the microkernel too. The last group of rows overlaps the one before it.
template <int V, bool Safe>
void multiply_short(MicrokernelJob& shared, const Panels& panels, int64_t panel_rows, Range range,
                    RowCopies copies) {
  constexpr int R = byte_rows(V);
  if constexpr (R > 0) {
    // Unlike the originals, these copies cannot be aliased by a store of bytes.
    const Rows rows = shared.rows;
    const Destination to{shared.destination.y, shared.destination.stride};
    const ExcessProducts extra = panels.extra;
    Epilogue epilogue{};
    epilogue.integer_bias = shared.epilogue.integer_bias;
    if (kShortHasOffsets) epilogue.weight_offsets = shared.epilogue.weight_offsets;
    epilogue.scales = shared.epilogue.scales;
    epilogue.bias = shared.epilogue.bias;
    epilogue.quantized = shared.epilogue.quantized;
    MicrokernelJob job{rows, epilogue, to};
    job.extra = &extra;
    job.prefetch = static_cast<const char*>(panels.data);
    job.copy_run_bytes = copies.run_bytes;
    const int64_t panel_bytes = panel_rows * V * kBytes, columns = panels.columns;
    const char* first_panel = static_cast<const char*>(panels.data) + range.begin * panel_bytes;
    // With few registers, the constants had better stay in memory than push out accumulators.
    const Quantizer kept(epilogue.quantized), *encoder = &kept;
    if (kRegisters < 32) asm("" : "+r"(encoder) : "m"(kept));
    const char* line = static_cast<const char*>(rows.first);
    for (int64_t x = 0; job.row < rows.count; job.row += R) {
      if (job.row + R > rows.count) {
        job.row = rows.count - R;
        x = job.row % rows.width;
        line = static_cast<const char*>(rows.first) + job.row / rows.width * rows.line_bytes;
      }
      NNCLI_UNROLL
      for (int r = 0; r < R; ++r) {
        job.starts[r] = line + x * rows.pixel_bytes;
        if (++x == rows.width) x = 0, line += rows.line_bytes;
      }
      if (kShortHasOffsets) sum_rows(job, R);
      if (kWideWeights && !Safe) widen_rows(job, R, copies.data);
      job.weights = first_panel;
      for (int64_t panel = range.begin; panel < range.end; ++panel, job.weights += panel_bytes) {
        job.column = panel * V * kLanes;
        job.columns = lesser<int64_t>(V * kLanes, columns - job.column);
        if (job.columns <= (V - 1) * kLanes) {  // the last panel is narrower
          std::memcpy(shared.starts, job.starts, R * sizeof(char*));
          if (kShortHasOffsets) std::memcpy(shared.row_sums, job.row_sums, R * sizeof(int32_t));
          shared.weights = shared.prefetch = job.weights;
          shared.row = job.row, shared.column = job.column, shared.columns = job.columns;
          kMicrokernels.at[divide_up(job.columns, kLanes)][R](shared);
          break;
        }
        Ints acc[R][V];
        Int8Microkernel<R, V>::template accumulate<Safe>(acc, job);
        if constexpr (Safe) Int8Microkernel<R, V>::add_excess_products(acc, job);
        requantize(acc, *encoder, job);
        store_quantized(acc, *encoder, job, job.row * to.stride + job.column);
      }
    }
  }
}

template <bool Safe>
auto short_function(int64_t vectors) {
  return vectors == 1   ? multiply_short<1, Safe>
         : vectors == 2 ? multiply_short<2, Safe>
         : vectors == 3 ? multiply_short<3, Safe>
                        : multiply_short<4, Safe>;
}

}  // namespace

void multiply_int8(const Rows& rows, const Panels& panels, const PanelLayout& layout, Range range,
                   const Epilogue& epilogue, const Destination& destination, RowCopies copies) {
  MicrokernelJob job{rows, epilogue, destination};
  const bool widens = kWideWeights && copies.run_bytes;
  job.copy_run_bytes = copies.run_bytes;
  job.extra = panels.extra.starts ? &panels.extra : nullptr;
  const bool only_requantizes = epilogue.scales && !destination.quantization &&
                                !destination.residual &&
                                (kShortHasOffsets || !epilogue.weight_offsets);
  const bool is_short = rows.run_count * rows.run_length <= kShortK && rows.count >= kManyRows;
  if (only_requantizes && is_short && range.size() <= panels.block) {
    const auto compute = job.extra ? short_function<kHasSafeQuads>(panels.vectors)
                                   : short_function<false>(panels.vectors);
    return compute(job, panels, layout.panel_rows, range, copies);
  }
  const auto prepare = [=](MicrokernelJob& job, int count) NNCLI_INLINE_LAMBDA {
    sum_rows(job, count);
    if (widens) widen_rows(job, count, copies.data);
  };
  for_microtiles(job, panels, range, kMicrokernels, byte_rows(panels.vectors), layout.panel_rows,
                 nullptr, prepare, activate_microtile);
}

}  // namespace NNCLI_ISA
