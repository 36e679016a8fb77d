// GEMMs of two computed tensors, and attention, which is two of them around a softmax. The right
// side cannot be packed at load, so it is packed into scratch memory as it is needed.
#include "int16.h"
#include "rows.h"
#include "softmax.h"

namespace NNCLI_ISA {
namespace {

// Packs some columns of a matrix as one panel. One of the matrix's strides is 1.
void pack(float* to, const float* from, const Matrix& matrix, int64_t k_size, int64_t columns) {
  const int64_t width = round_up(columns, kLanes);
  if (matrix.column_stride != 1) {
    if (width != columns)
      for (int64_t k = 0; k < k_size; ++k) store(to + (k + 1) * width - kLanes, Floats{});
    return transpose_floats(to, width, from, matrix.column_stride, k_size, columns);
  }
  for (int64_t k = 0; k < k_size; ++k, to += width, from += matrix.row_stride)
    for_vectors(columns,
                [&](int64_t at, int64_t count) { store(to + at, load(from + at, count)); });
}

Panels pack_all(float* to, const float* from, const Matrix& matrix, int64_t k_size, int64_t columns,
                int64_t vectors) {
  const int64_t width = vectors * kLanes;
  for (int64_t at = 0; at < columns; at += width)
    pack(to + at * k_size, from + at * matrix.column_stride, matrix, k_size,
         lesser(width, columns - at));
  return {to, columns, vectors, divide_up(columns, width)};
}

// Walks an operand's rows in the order of the scores' rows, however those are grouped.
struct RowCursor {
  int64_t offset = 0, left = 0;

  int64_t next(const Loops& rows, int64_t position) {
    const int64_t last = rows.rank - 1;
    if (left--) return offset += rows.strides[0][last];
    int64_t offsets[kMaxOperands];
    locate(rows, rows.rank, position, offsets);
    left = rows.sizes[last] - 1 - position % rows.sizes[last];
    return offset = offsets[0];
  }
};

void scale(float* row, int64_t count, float factor) {
  for_vectors(count,
              [&](int64_t at, int64_t n) { store(row + at, load(row + at, n) * factor, n); });
}

// Applies a step to one row of scores. For a softmax, this only appends the sink.
NNCLI_INLINE void apply(const ScoreArgs& step, const Context& context, int64_t offset,
                        float* scores, int64_t count) {
  const int64_t stride = step.column_stride;
  if (step.op == ScoreOp::SOFTMAX) {
    if (step.has_operand) scores[count] = context.at<float>(step.operand)[offset];
  } else if (step.op == ScoreOp::ACTIVATE) {
    NNCLI_BASE::activate(step.activation, scores, scores, 1, count, 0);
  } else if (step.op == ScoreOp::ADD) {
    const float* mask = context.at<float>(step.operand) + offset;
    for_vectors(count, [&](int64_t at, int64_t n) {
      store(scores + at, load(scores + at) + (stride ? load(mask + at, n) : splat(*mask)));
    });
  } else if (step.op == ScoreOp::REPLACE_NAN) {
    for_vectors(count, [&](int64_t at, int64_t) {
      const Floats score = load(scores + at);
      store(scores + at, score == score ? score : splat(step.number));
    });
  } else {
    const uint8_t* flags = context.at<uint8_t>(step.operand) + offset;
    const int32_t keeps_if = step.op == ScoreOp::KEEP_IF ? -1 : 0;
    for_vectors(stride || bool(*flags) != bool(keeps_if) ? count : 0, [&](int64_t at, int64_t n) {
      const Ints set = stride ? widen(flags + at, n) != 0 : splat(~keeps_if);
      store(scores + at, set == keeps_if ? load(scores + at) : splat(step.number));
    });
  }
}

// Applies all the steps to some rows of scores, the first of which is row `position` of all heads.
// Writes what each row has yet to be divided by. The rows take each step together, so that the
// processor can overlap short ones.
void apply_steps(const AttentionArgs& args, const Context& context, RowCursor* cursors,
                 int64_t position, float* scores, int64_t count, float* totals) {
  const int64_t line = args.line, keys = args.keys;
  for (int64_t i = 0; i < count; ++i) totals[i] = 1;
  for (int64_t at = 0; at < args.step_count; ++at) {
    const ScoreArgs& step = args.steps[at];
    const bool after_softmax = at && args.steps[at - 1].op == ScoreOp::SOFTMAX;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t offset = step.has_operand ? cursors[at].next(step.rows, position + i) : 0;
      // After a softmax, a row holds a NaN only if its total is one.
      if (step.op == ScoreOp::REPLACE_NAN && after_softmax && totals[i] >= 1) continue;
      if (totals[i] != 1) scale(scores + i * line, keys, 1 / totals[i]);
      totals[i] = 1;
      apply(step, context, offset, scores + i * line, keys);
    }
    if (step.op == ScoreOp::SOFTMAX)
      exponentiate_rows(scores, count, line, keys + step.has_operand, step.number, totals);
  }
}

}  // namespace

NNCLI_KERNEL(matmul, MatMulArgs) {
  const Epilogue plain = plain_epilogue();
  const int64_t width = args.panels * args.vectors * kLanes;
  float* packed = reinterpret_cast<float*>(context.scratch);
  const Range all_rows = share(iterations(args.loops, args.loops.rank) * args.rows, tile);
  for_bands(all_rows, args.rows, args.band, [&](int64_t item, Range band) {
    int64_t offsets[kMaxOperands];
    locate(args.loops, args.loops.rank, item, offsets);
    float* y = context.at<float>(args.y.data) + offsets[0] + band.begin * args.y.row_stride;
    const float* a = context.at<float>(args.a.data) + offsets[1] + band.begin * args.a.row_stride;
    const float* b = context.at<float>(args.b.data) + offsets[2];
    for (int64_t at = 0; at < args.columns; at += width) {
      const int64_t columns = lesser(width, args.columns - at);
      const Panels panels = pack_all(packed, b + at * args.b.column_stride, args.b, args.depth,
                                     columns, args.vectors);
      multiply_float32(plain_rows(a, band.size(), args.a.row_stride, args.depth), panels,
                       {0, panels.block}, plain, {y + at, args.y.row_stride});
    }
  });
}

// One row of a meets each element of b once, so packing b would only read it twice. The tiles share
// the columns.
NNCLI_KERNEL(gemv, MatMulArgs) {
  constexpr int64_t kRowsAtOnce = 8;  // The processor can prefetch this many streams.
  const int64_t groups = divide_up(args.columns, kLanes);
  const Range all = share(iterations(args.loops, args.loops.rank) * groups, tile);
  for_bands(all, groups, args.band, [&](int64_t item, Range band) {
    int64_t offsets[kMaxOperands];
    locate(args.loops, args.loops.rank, item, offsets);
    const int64_t first = band.begin * kLanes,
                  count = lesser(band.end * kLanes, args.columns) - first;
    const float* a = context.at<float>(args.a.data) + offsets[1];
    const float* b = context.at<float>(args.b.data) + offsets[2] + first * args.b.column_stride;
    float* sums = context.scratch_at<float>(0);
    if (args.b.row_stride == 1) {
      dot_rows(sums, a, b, count, args.b.column_stride, args.depth);
    } else {
      std::memset(sums, 0, count * sizeof(float));
      const int64_t step = count > 8 * kLanes ? kRowsAtOnce : args.depth;
      for (int64_t k = 0; k < args.depth; k += step)
        add_rows(sums, a + k, b + k * args.b.row_stride, lesser(step, args.depth - k),
                 args.b.row_stride, count);
    }
    std::memcpy(context.at<float>(args.y.data) + offsets[0] + first, sums, count * sizeof(float));
  });
}

NNCLI_KERNEL(pack_weights, PackArgs) {
  const Weights& to = args.target;
  pack_all(context.at<float>(to.data), context.at<float>(args.source.data), args.source, to.depth,
           to.columns, to.vectors);
}

// The scores of a band of queries stay in the cache, and are never stored as a tensor.
void attend_with(MultiplyInt16 multiply_int16, const AttentionArgs& args, const Context& context,
                 Tile tile) {
  const Epilogue plain = plain_epilogue();
  const int64_t line = args.line, rows_in_l1 = divide_up(2048, line);
  float* packed_keys = context.scratch_at<float>(args.scratch.keys);
  float* packed_values = context.scratch_at<float>(args.scratch.values);
  float* scores = context.scratch_at<float>(args.scratch.scores);
  float* totals = context.scratch_at<float>(args.scratch.totals);
  const Range all_rows = share(iterations(args.loops, args.loops.rank) * args.queries, tile);
  for_bands(all_rows, args.queries, args.queries, [&](int64_t head, Range queries) {
    int64_t offsets[kMaxOperands];
    locate(args.loops, args.loops.rank, head, offsets);
    const auto start = [&](const Matrix& m, int operand, int64_t row) {
      return context.at<float>(m.data) + offsets[operand] + row * m.row_stride;
    };
    const float *k = start(args.k, 2, 0), *v = start(args.v, 3, 0);
    const bool packs_keys = args.packs_keys, packs_values = args.packs_values;
    const Panels keys =
        pack_all(packed_keys, k, args.k, args.head_size, packs_keys * args.keys, args.key_vectors);
    const Panels values = pack_all(packed_values, v, args.v, args.keys,
                                   packs_values * args.value_size, args.value_vectors);
    // A head whose keys or values cannot be quantized has that matmul in float32.
    const bool int16_keys = args.rounds_keys && quantize_panels(keys, args.head_size);
    const bool int16_values = args.rounds_values && quantize_panels(values, args.keys);
    const auto multiply = [&](const Rows& rows, const Panels& panels, const Destination& to,
                              const PanelLayout* int16) {
      if (!int16) return multiply_float32(rows, panels, {0, panels.block}, plain, to);
      multiply_as_int16(multiply_int16, rows, panels, *int16, {0, panels.block}, plain, to,
                        context.scratch + args.scratch.copies);
    };
    RowCursor cursors[kMaxScoreSteps];
    for (int64_t row = queries.begin; row < queries.end; row += args.band) {
      const int64_t count = lesser(args.band, queries.end - row);
      if (packs_keys)
        multiply(plain_rows(start(args.q, 1, row), count, args.q.row_stride, args.head_size), keys,
                 {scores, line}, int16_keys ? &args.key_layout : nullptr);
      for (int64_t i = 0; i < count && !packs_keys; ++i)
        dot_rows(scores + i * line, start(args.q, 1, row + i), k, args.keys, args.k.column_stride,
                 args.head_size);
      for (int64_t i = 0; i < count; i += rows_in_l1)
        apply_steps(args, context, cursors, head * args.queries + row + i, scores + i * line,
                    lesser(rows_in_l1, count - i), totals + i);
      float* y = start(args.y, 0, row);
      for (int64_t i = 0; i < count && !packs_values; ++i) {
        std::memset(y + i * args.y.row_stride, 0, args.value_size * sizeof(float));
        add_rows(y + i * args.y.row_stride, scores + i * line, v, args.keys, args.v.row_stride,
                 args.value_size);
      }
      if (packs_values)
        multiply(plain_rows(scores, count, line, args.keys), values, {y, args.y.row_stride},
                 int16_values ? &args.value_layout : nullptr);
      for (int64_t i = 0; i < count; ++i)
        scale(y + i * args.y.row_stride, args.value_size, 1 / totals[i]);
    }
  });
}

// The two differ in their arguments, and in the name that `nncli profile` shows.
NNCLI_KERNEL(attention, AttentionArgs) { attend_with(nullptr, args, context, tile); }
NNCLI_KERNEL(attention_gemv, AttentionArgs) { attend_with(nullptr, args, context, tile); }

}  // namespace NNCLI_ISA
