// What the GEMM microkernels share: the loop over K inside one, the float epilogue, and the loops
// around it. A microkernel computes a microtile of R rows by V vectors (BLIS's MR x NR), whose
// accumulators stay in registers through all of K. It is a template, with an instance for every
// size up to the largest, so that edges need no padding and no slower path.
#pragma once

#include <type_traits>

#include "gemm.h"

namespace NNCLI_ISA {

struct MicrokernelJob {
  const Rows& rows;
  const Epilogue& epilogue;
  const Destination& destination;
  const char* starts[kMaxRows];
  int32_t row_sums[kMaxRows];
  const char* weights;
  int64_t row, column, columns;
  // Each k-step touches one more piece of the next block of weights.
  const char* prefetch;
  int64_t prefetch_step;
  const ExcessProducts* extra;            // as in Panels, or null
  int64_t copy_run_bytes;                 // as in RowCopies
  const float* row_scales;                // as in Int16Rows and PairedWeights
  const float *row_pairs, *column_pairs;  // as in PairedWeights
  // These three are as in PanelLayout.
  int64_t block_size;
  bool has_offsets, has_bfloat16_scales;
  int64_t most_prefetch_step = 64;  // A microkernel that fetches more than a line raises this.
};

using MicrokernelFunction = void (*)(const MicrokernelJob&);

struct MicrokernelTable {
  MicrokernelFunction at[kMaxVectors + 1][kMaxRows + 1];
};

template <template <int, int> class Shape, int (*MostRows)(int), int V = kMaxVectors,
          int R = kMaxRows>
constexpr MicrokernelTable microkernel_table(MicrokernelTable table = {}) {
  if constexpr (R <= MostRows(V)) table.at[V][R] = Shape<R, V>::run;
  if constexpr (R > 1)
    return microkernel_table<Shape, MostRows, V, R - 1>(table);
  else if constexpr (V > 1)
    return microkernel_table<Shape, MostRows, V - 1, kMaxRows>(table);
  else
    return table;
}

#define NNCLI_EACH(r, v)                   \
  NNCLI_UNROLL                             \
  for (int r = 0; r < R; ++r) NNCLI_UNROLL \
  for (int v = 0; v < V; ++v)

// Loads a row of a panel of integers, and moves on to the next.
template <int V>
NNCLI_INLINE void next_weights(Ints (&row)[V], const int32_t*& weights) {
  NNCLI_UNROLL
  for (int v = 0; v < V; ++v, weights += kLanes) {
    row[v] = load(weights);
    NNCLI_IN_REGISTER(row[v]);
  }
}

struct Runs {
  const int64_t* offsets;
  int64_t count, bytes;
};

// Calls k_step(rows, offset) for each `Step` bytes of each run. If there is a `vector_k_step`, that
// takes a run's whole vectors first.
template <int R, int V, int Step = 4, class KStep, class VectorKStep = std::nullptr_t>
NNCLI_INLINE void for_each_k(const MicrokernelJob& job, const Runs& runs, KStep k_step,
                             VectorKStep vector_k_step = nullptr) {
  const char* x[R];
  NNCLI_UNROLL
  for (int r = 0; r < R; ++r) x[r] = job.starts[r];
  // A narrow microkernel has no load to spare, and its weights are few.
  constexpr bool kFetch = V > 1;
  const char* prefetch = job.prefetch;
  const int64_t prefetch_step = job.prefetch_step;
  const int64_t *run = runs.offsets, *const last_run = run + runs.count, run_bytes = runs.bytes;
  do {
    int64_t at = *run;
    const int64_t end = at + run_bytes;
    if constexpr (!std::is_null_pointer_v<VectorKStep>) {
      for (; at + kBytes <= end; at += kBytes) {
        asm("" : "+r"(at));
        vector_k_step(x, at);
        if (kFetch) __builtin_prefetch(prefetch += prefetch_step * kLanes, 0, 2);
      }
      if (at == end) continue;
    }
    do {
      asm("" : "+r"(at));  // one offset for all rows; the compiler would advance a pointer for each
      k_step(x, at);
      if (kFetch) __builtin_prefetch(prefetch += prefetch_step * (Step / 4), 0, 2);
    } while ((at += Step) < end);
  } while (++run != last_run);
}

#ifdef NNCLI_MULTIPLIES_BY_LANE
// Takes a k-step for each lane of the rows' inputs, from `Lane` on.
template <int Lane = 0, class Vector, int R, int V, class T>
NNCLI_INLINE void lane_k_steps(Vector (&acc)[R][V], const Vector (&inputs)[R], const T*& weights) {
  Vector w[V];
  NNCLI_UNROLL
  for (int v = 0; v < V; ++v) w[v] = load(weights + v * kLanes);
  weights += V * kLanes;
  NNCLI_EACH(r, v) acc[r][v] = multiply_add_lane<Lane>(acc[r][v], inputs[r], w[v]);
  if constexpr (Lane + 1 < kLanes) lane_k_steps<Lane + 1>(acc, inputs, weights);
}
#endif

// Returns a microkernel's `vector_k_step`, or null if no instruction multiplies by a lane.
// prepare(vector) gives the inputs as they are multiplied.
template <class Vector, int R, int V, class T, class Prepare>
NNCLI_INLINE auto by_lane(Vector (&acc)[R][V], const T*& weights, Prepare prepare) {
#ifdef NNCLI_MULTIPLIES_BY_LANE
  return [&acc, &weights, prepare](const char* const* x, int64_t at) NNCLI_INLINE_LAMBDA {
    Vector inputs[R];
    NNCLI_UNROLL
    for (int r = 0; r < R; ++r) inputs[r] = prepare(load_as<Vector>(x[r] + at));
    lane_k_steps(acc, inputs, weights);
  };
#else
  return nullptr;
#endif
}

// Runs through K with an instruction that takes eight bytes of two rows and of two columns.
// Meanwhile each vector holds a 2x2 block of accumulators. An odd last row is paired with itself.
template <class Vector, int R, int V, class Multiply>
NNCLI_INLINE void accumulate_blocks(Vector (&acc)[R][V], const MicrokernelJob& job,
                                    const Runs& runs, Multiply multiply) {
  typedef int64_t Halves __attribute__((vector_size(kBytes)));
  constexpr int kPairs = (R + 1) / 2;
  const auto half_of_each = [](Vector a, Vector b, int half) NNCLI_INLINE_LAMBDA {
    return (Vector)Halves{((Halves)a)[half], ((Halves)b)[half]};
  };
  Vector blocks[kPairs][2 * V];
  NNCLI_EACH(r, v) {
    if (r % 2) continue;
    const Vector below = acc[lesser(r + 1, R - 1)][v];
    blocks[r / 2][2 * v] = half_of_each(acc[r][v], below, 0);
    blocks[r / 2][2 * v + 1] = half_of_each(acc[r][v], below, 1);
  }
  const auto* weights = reinterpret_cast<const int32_t*>(job.weights);
  const auto k_step = [&](const char* const* x, int64_t at) NNCLI_INLINE_LAMBDA {
    Ints pairs[kPairs];
    NNCLI_UNROLL
    for (int r = 0; r < R; r += 2)
      pairs[r / 2] =
          (Ints)Halves{load_as<int64_t>(x[r] + at), load_as<int64_t>(x[lesser(r + 1, R - 1)] + at)};
    NNCLI_UNROLL
    for (int i = 0; i < 2 * V; ++i, weights += kLanes) {
      NNCLI_UNROLL
      for (int p = 0; p < kPairs; ++p)
        blocks[p][i] = multiply(blocks[p][i], pairs[p], load(weights));
    }
  };
  for_each_k<R, V, 8>(job, runs, k_step);
  NNCLI_EACH(r, v) acc[r][v] = half_of_each(blocks[r / 2][2 * v], blocks[r / 2][2 * v + 1], r % 2);
}

// Wide rows of floats lie too far apart for the processor to foresee them.
template <int R, int V>
NNCLI_INLINE void fetch_outputs(const MicrokernelJob& job) {
  const Destination& to = job.destination;
  if (to.stride <= 256) return;
  NNCLI_EACH(r, v) {
    if (v * kBytes % 64) continue;
    const int64_t at = (job.row + r) * to.stride + job.column + v * kLanes;
    __builtin_prefetch(static_cast<float*>(to.y) + at, 1);
    if (to.residual) __builtin_prefetch(static_cast<const float*>(to.residual) + at);
  }
}

// Applies the part of the epilogue that stays in registers, and stores the microtile.
template <int R, int V>
NNCLI_INLINE void finish_floats(Floats (&acc)[R][V], const MicrokernelJob& job) {
  const Epilogue& epilogue = job.epilogue;
  const int64_t stride = job.destination.stride, offset = job.row * stride + job.column;
  const int64_t last = job.columns - (V - 1) * kLanes;
  if (job.destination.residual) {
    const float* residual = static_cast<const float*>(job.destination.residual) + offset;
    NNCLI_EACH(r, v) {
      const float* from = residual + r * stride + v * kLanes;
      acc[r][v] += v < V - 1 ? load(from) : load(from, last);
    }
  }
  if (const float* slopes = epilogue.slopes) {
    NNCLI_EACH(r, v) {
      const Floats sum = acc[r][v];
      acc[r][v] = sum < 0.0f ? sum * load(slopes + job.column + v * kLanes) : sum;
    }
  }
  if (epilogue.low != -kInfinity) {
    const Floats low = splat(epilogue.low);
    NNCLI_EACH(r, v) acc[r][v] = greater(low, acc[r][v]);
  }
  if (epilogue.high != kInfinity) {
    const Floats high = splat(epilogue.high);
    NNCLI_EACH(r, v) acc[r][v] = lesser(high, acc[r][v]);
  }
  float* y = static_cast<float*>(job.destination.y) + offset;
  NNCLI_EACH(r, v) {
    if (v < V - 1)
      store(y + r * stride + v * kLanes, acc[r][v]);
    else
      store(y + r * stride + v * kLanes, acc[r][v], last);
  }
}

// Walks blocks of panels, then rows, then a block's panels.
// Calls before(job, rows) ahead of a group of rows, and after(job, rows, columns) when the group's
// part of the block is stored.
template <class Before, class After>
NNCLI_INLINE void for_microtiles(MicrokernelJob& job, const Panels& panels, Range range,
                                 const MicrokernelTable& table, int most_rows, int64_t panel_rows,
                                 const void* next, Before before, After after) {
  const Rows rows = job.rows;
  const int64_t width = panels.vectors * kLanes;
  const int64_t row_bytes = panels.vectors * kBytes, panel_bytes = panel_rows * row_bytes;
  const int64_t groups = divide_up(rows.count, most_rows);
  // Groups of nearly equal height, since a last one of a row or two would run far below the peak.
  const int64_t short_height = rows.count / groups, tall_groups = rows.count % groups;
  const char* data = static_cast<const char*>(panels.data);
  for (int64_t block = range.begin; block < range.end; block += panels.block) {
    const int64_t block_end = lesser(block + panels.block, range.end);
    const void* fetch = block_end < range.end ? data + block_end * panel_bytes : next;
    job.prefetch = fetch ? static_cast<const char*>(fetch) : data;
    job.prefetch_step = fetch ? lesser(job.most_prefetch_step, divide_up(row_bytes, groups)) : 0;
    const char* line = static_cast<const char*>(rows.first);
    int64_t x = 0;
    job.row = 0;
    for (int64_t group = 0; group < groups; ++group) {
      const int height = short_height + (group < tall_groups);
      for (int r = 0; r < height; ++r) {
        job.starts[r] = line + x * rows.pixel_bytes;
        if (++x == rows.width) x = 0, line += rows.line_bytes;
      }
      before(job, height);
      for (int64_t panel = block; panel < block_end; ++panel) {
        job.weights = data + panel * panel_bytes;
        job.column = panel * width;
        job.columns = lesser(width, panels.columns - job.column);
        table.at[uint64_t(job.columns + kLanes - 1) / kLanes][height](job);
        job.prefetch += job.prefetch_step * panel_rows;
      }
      after(job, height, Range{block * width, job.column + job.columns});
      job.row += height;
    }
  }
}

// Has unpack(stored, vectors) write one panel at a time to `unpacked` as float32, and then calls
// multiply(floats, panel, next).
template <class Unpack, class Multiply>
NNCLI_INLINE void for_unpacked_panels(const Panels& panels, Range range, int64_t panel_rows,
                                      int64_t k_size, float* unpacked, Unpack unpack,
                                      Multiply multiply) {
  const int64_t width = panels.vectors * kLanes, panel_bytes = panel_rows * panels.vectors * kBytes;
  for (int64_t panel = range.begin; panel < range.end; ++panel) {
    const char* stored = static_cast<const char*>(panels.data) + panel * panel_bytes;
    unpack(stored, divide_up(lesser(width, panels.columns - panel * width), kLanes));
    Panels floats = panels;
    floats.data = unpacked - panel * k_size * width;  // only this panel is read
    multiply(floats, Range{panel, panel + 1}, stored + panel_bytes);
  }
}

NNCLI_INLINE void activate_microtile(const MicrokernelJob& job, int rows, Range columns) {
  const int64_t stride = job.destination.stride;
  float* y = static_cast<float*>(job.destination.y) + job.row * stride + columns.begin;
  activate(job.epilogue, y, rows, columns.size(), stride);
}

}  // namespace NNCLI_ISA
