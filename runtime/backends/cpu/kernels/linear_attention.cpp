// Computes linear attention as a recurrence, one token after another.
//
// A head goes through all its tokens at once, so that its state stays in the cache. The work is
// slight beside the layer's projections, so a prompt needs no chunked form.
#include "rows.h"

namespace NNCLI_ISA {

NNCLI_KERNEL(attend_linearly, LinearAttentionArgs) {
  const int64_t heads = args.value_heads, rows = args.key_size, columns = args.value_size;
  const int64_t outputs = greater(heads, args.query_heads), readers = outputs / heads;
  float* const weights = context.scratch_at<float>(0);
  float* const update = context.scratch_at<float>(args.update_offset);
  const Range part = share(args.batch * heads, tile);
  for (int64_t unit = part.begin; unit < part.end; ++unit) {
    const int64_t head = unit % heads, first_token = unit / heads * args.time;
    const float* before = context.at<float>(args.first_state) + unit * rows * columns;
    float* const state = context.at<float>(args.state) + unit * rows * columns;
    for (int64_t token = first_token; token < first_token + args.time; ++token, before = state) {
      const int64_t at = token * heads + head, key_head = head * args.key_heads / heads;
      const float* key = context.at<float>(args.key) + (token * args.key_heads + key_head) * rows;
      const float* value = context.at<float>(args.value) + at * columns;
      const float* factors = context.at<float>(args.decay) + at * args.factors;
      const auto decay = [&](int64_t row) {
        return args.factors ? factors[args.factors > 1 ? row : 0] : 1.0f;
      };

      const float rate = args.has_rate ? context.at<float>(args.rate)[at] : 1;
      for (int64_t c = 0; c < columns; ++c) update[c] = rate * value[c];
      if (args.has_rate) {
        for (int64_t row = 0; row < rows; ++row) weights[row] = -rate * decay(row) * key[row];
        add_rows(update, weights, before, rows, columns, columns);
      }
      for (int64_t row = 0; row < rows; ++row) {
        const Floats factor = splat(decay(row)), k = splat(key[row]);
        for_vectors(columns, [&](int64_t c, int64_t n) NNCLI_INLINE_LAMBDA {
          const Floats kept = factor * load(before + row * columns + c, n);
          store(state + row * columns + c, fma(k, load(update + c, n), kept), n);
        });
      }

      for (int64_t output = head * readers; output < (head + 1) * readers; ++output) {
        const int64_t query = token * args.query_heads + output * args.query_heads / outputs;
        float* y = context.at<float>(args.y) + (token * outputs + output) * columns;
        for (int64_t c = 0; c < columns; ++c) y[c] = 0;
        add_rows(y, context.at<float>(args.query) + query * rows, state, rows, columns, columns);
      }
    }
  }
}

}  // namespace NNCLI_ISA
