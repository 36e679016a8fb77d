// Computes grouped-query attention over a dense or a paged KV cache, and appends to that cache.
//
// Keys are taken a block at a time, and only those that a query can see. There are two algorithms.
// Prefill uses an online softmax, as FlashAttention does, with one query in each lane. Keys and
// values are then the broadcast side of each GEMM, so they need no packing, and the softmax needs
// no reduction across lanes. Decode has too few queries to fill the lanes. It takes dot products
// with the cache's rows, and is bound by the speed at which memory gives them.
//
// Generation gives each token as an item of the batch. So neighbouring items that read the same
// blocks are taken together, as a run: a piece of a prompt, or the beams of one encoder's output.
#include "../simd/math.h"
#include "elementwise.h"
#include "fold.h"
#include "microkernel.h"
#include "rows.h"

namespace NNCLI_ISA {
namespace {

constexpr int kVectors = kRegisters == 32 ? 3 : 2, kWidth = kVectors * kLanes;
constexpr int kRows = kRegisters == 32 ? 8 : 6;
constexpr int64_t kKeyBlock = kCausalKeyBlock;
static_assert(kVectors <= kMaxQueryVectors && kKeyBlock % kLanes == 0);
constexpr float kLog2E = 1.44269504f, kLowest = -3.4e38f;

char* start_of(const Heads& x, const Context& context, int64_t item, int64_t head, int64_t time) {
  const int64_t offset = item * x.strides[0] + head * x.strides[1] + time * x.strides[2];
  return context.at<char>(x.data) + offset * bytes_of(x.type);
}

// Returns an item's blocks, or null if any of those that its length needs is outside the pool.
const int64_t* blocks_of(const Paging& paging, const Context& context, int64_t item,
                         int64_t length) {
  const int64_t offset = context.at<int64_t>(paging.offsets)[item];
  if (offset < 0 || offset > paging.table_size) return nullptr;
  if (length > (paging.table_size - offset) * kKeyBlock) return nullptr;
  const int64_t* blocks = context.at<int64_t>(paging.table) + offset;
  for (int64_t i = 0; i * kKeyBlock < length; ++i)
    if (blocks[i] < 0 || blocks[i] >= paging.pool_size) return nullptr;
  return blocks;
}

// Returns how many keys to take from `first` on, which end with its block at the latest.
int64_t block_size(int64_t first, int64_t end) {
  return lesser(kKeyBlock - first % kKeyBlock, end - first);
}

struct Run {
  int64_t item, tokens, length;  // These are its first item, its size, and its last item's length.
  const int64_t* blocks;         // It is null for a dense cache.
  int64_t index;                 // This is the head of keys and values.
};

// A group is the query heads of a run that share one head of keys and values. Its rows are the
// queries, with the head varying fastest and then the token.
struct Group : Run {
  const CausalArgs& args;
  const Context& context;

  int64_t rows() const { return tokens * args.group_size; }
  int64_t head(int64_t row) const { return index * args.group_size + row % args.group_size; }
  float* at(const Heads& x, int64_t row) const {
    const int64_t token = row / args.group_size;
    return reinterpret_cast<float*>(
        start_of(x, context, item + token / args.steps, head(row), token % args.steps));
  }
  float sink(int64_t row) const { return context.at<float>(args.sinks)[head(row)]; }

  // Returns the keys that a query sees, under the causal mask and the sliding window.
  Range visible(int64_t row) const {
    const int64_t end =
        args.is_causal ? greater<int64_t>(length - tokens, 0) + row / args.group_size + 1 : length;
    return {lesser(greater<int64_t>(end - args.window, 0), length), lesser(end, length)};
  }

  // Adds a query's bias, times `factor`, to its scores for these keys.
  void add_bias(float* scores, int64_t stride, int64_t row, Range keys, float factor) const {
    const float* bias = context.at<float>(args.bias) + head(row) * args.distances;
    const int64_t position = visible(row).end - 1;
    for (int64_t key = keys.begin; key < lesser(keys.end, position + 1); ++key, scores += stride)
      *scores += factor * bias[lesser(position - key, args.distances - 1)];
  }

  const char* address(const Heads& x, int64_t key) const {
    return start_of(x, context, blocks ? blocks[key / kKeyBlock] : item, index,
                    blocks ? key % kKeyBlock : key);
  }

  // Returns a block of keys or values as float32, widened into scratch if they have 16 bits.
  const float* block(const Heads& x, int64_t first, int64_t count, float* widened) const {
    const char* from = address(x, first);
    if (x.type == Type::FLOAT32) return reinterpret_cast<const float*>(from);
    cast(x.type, Type::FLOAT32, {widened, from, nullptr, nullptr, count * x.size});
    return widened;
  }
};

// Calls body(the first group of a run) for each run, or fails at one that does not fit the cache.
template <class Body>
void for_runs(const CausalArgs& args, const Context& context, Body body) {
  const int64_t* lengths = context.at<int64_t>(args.lengths);
  const int64_t* offsets = context.at<int64_t>(args.paging.offsets);
  const auto continues = [&](int64_t item) {
    return args.is_paged && args.steps == 1 && offsets[item] == offsets[item - 1] &&
           lengths[item] == lengths[item - 1] + args.is_causal;
  };
  for (int64_t first = 0, end = 0; first < args.batch; first = end) {
    do {
      if (lengths[end] < 0 || lengths[end] > lesser<int64_t>(args.capacity, INT32_MAX))
        return context.fail(lengths[end]);
    } while (++end < args.batch && continues(end));
    const int64_t length = lengths[end - 1];
    const int64_t* blocks =
        args.is_paged ? blocks_of(args.paging, context, first, length) : nullptr;
    if (args.is_paged && !blocks) return context.fail(length);
    body(Group{{first, (end - first) * args.steps, length, blocks, 0}, args, context});
  }
}

// The two algorithms round differently. In generation every piece of a prompt takes the same one,
// however short, so that its results do not depend on how much of the prompt was in the cache.
bool is_prefill(const Group& group) {
  const bool is_prompt = group.args.is_paged && group.args.is_causal;
  return group.tokens > 1 && (is_prompt || 2 * group.rows() >= kWidth);
}

// Computes c[r] = c[r] * rescale + the sum over k of a[r, k] * b[k], for R rows of kWidth columns.
// Without `rescale`, it starts from zero.
template <int R>
void microkernel(float* c, const float* a, int64_t row_stride, int64_t k_stride, const float* b,
                 int64_t k_steps, const float* rescale) {
  constexpr int V = kVectors;
  Floats accumulators[R][V] = {};
  if (rescale) {
    NNCLI_EACH(r, v)
      accumulators[r][v] = load(c + r * kWidth + v * kLanes) * load(rescale + v * kLanes);
  }
  do {
    Floats w[V];
    NNCLI_UNROLL
    for (int v = 0; v < V; ++v) w[v] = load(b + v * kLanes);
    NNCLI_EACH(r, v) accumulators[r][v] = fma(splat(a[r * row_stride]), w[v], accumulators[r][v]);
    a += k_stride, b += kWidth;
  } while (--k_steps);
  NNCLI_EACH(r, v) store(c + r * kWidth + v * kLanes, accumulators[r][v]);
}

void multiply(float* c, int64_t rows, const float* a, int64_t row_stride, int64_t k_stride,
              const float* b, int64_t k_steps, const float* rescale) {
  for (int64_t row = 0, taken; row < rows; row += taken) {
    taken = rows - row >= kRows ? kRows : rows - row >= 4 ? 4 : 1;
    const auto kernel = taken == kRows ? microkernel<kRows>
                        : taken == 4   ? microkernel<4>
                                       : microkernel<1>;
    kernel(c + row * kWidth, a + row * row_stride, row_stride, k_stride, b, k_steps, rescale);
  }
}

void soft_cap(float* scores, int64_t count, float factor) {
  for_vectors(count,
              [=](int64_t at, int64_t) { store(scores + at, tanh(load(scores + at)) * factor); });
}

// Attends for up to kWidth queries. The scores are scaled by log2(e), so that exp2 serves.
void attend_prefill(const Group& group, Range rows) {
  const CausalArgs& args = group.args;
  const int64_t key_size = args.q.size, value_size = args.v.size;
  float* queries = group.context.scratch_at<float>(args.queries_offset);
  float* accumulators = group.context.scratch_at<float>(args.accumulators_offset);
  float* widened = group.context.scratch_at<float>(args.widened_offset);
  float* scores = group.context.scratch_at<float>(args.scores_offset);
  const Range earliest = group.visible(rows.begin), latest = group.visible(rows.end - 1);
  const float factor = args.softcap ? args.scale / args.softcap : args.scale * kLog2E;
  float maxima[kWidth], totals[kWidth], rescale[kWidth];
  int32_t begins[kWidth], ends[kWidth];
  for (int lane = 0; lane < kWidth; ++lane) {
    const int64_t row = lesser(rows.begin + lane, rows.end - 1);
    const float* query = group.at(args.q, row);
    for (int64_t i = 0; i < key_size; ++i) queries[i * kWidth + lane] = query[i] * factor;
    const Range visible = group.visible(row);
    begins[lane] = visible.begin - earliest.begin, ends[lane] = visible.end - earliest.begin;
    const float sink = args.has_sinks ? group.sink(row) * kLog2E : -kInfinity;
    maxima[lane] = greater(kLowest, sink), totals[lane] = sink > kLowest;
  }
  std::memset(accumulators, 0, value_size * kWidth * sizeof(float));
  for (int64_t first = earliest.begin, count; first < latest.end; first += count) {
    count = block_size(first, latest.end);
    multiply(scores, count, group.block(args.k, first, count, widened), key_size, 1, queries,
             key_size, nullptr);
    if (args.softcap) soft_cap(scores, count * kWidth, args.softcap * kLog2E);
    for (int lane = 0; args.distances && lane < rows.size(); ++lane)
      group.add_bias(scores + lane, kWidth, rows.begin + lane, {first, first + count}, kLog2E);
    const bool needs_mask = first < latest.begin || first + count > earliest.end;
    for (int at = 0; at < kWidth; at += kLanes) {
      float* column = scores + at;
      for (int64_t i = 0; needs_mask && i < count; ++i) {
        const int32_t key = first + i - earliest.begin;
        const Ints is_visible = (load(begins + at) <= key) & (load(ends + at) > key);
        store(column + i * kWidth, is_visible ? load(column + i * kWidth) : splat(-kInfinity));
      }
      const Floats before = load(maxima + at);
      const auto larger = [](Floats best, Floats next) { return greater(next, best); };
      const Floats maximum = larger(
          before,
          fold_block(
              {0, count}, kLowest, [=](int64_t i) { return load(column + i * kWidth); }, larger));
      const auto power = [=](int64_t i) NNCLI_INLINE_LAMBDA {
        const Floats share = exp2_negative(load(column + i * kWidth) - maximum);
        store(column + i * kWidth, share);
        return share;
      };
      const Floats added =
          fold_block({0, count}, 0, power, [](Floats a, Floats b) { return a + b; });
      const Floats share = exp2_negative(before - maximum);
      store(maxima + at, maximum), store(rescale + at, share);
      store(totals + at, fma(load(totals + at), share, added));
    }
    multiply(accumulators, value_size, group.block(args.v, first, count, widened), 1, value_size,
             scores, count, rescale);
  }
  for (int lane = 0; lane < rows.size(); ++lane) {
    float *y = group.at(args.y, rows.begin + lane), share = totals[lane] ? 1 / totals[lane] : 0;
    for (int64_t i = 0; i < value_size; ++i) y[i] = accumulators[i * kWidth + lane] * share;
  }
}

// Attends for a few queries that see the same keys. They share each block while it is in the cache.
// The keys at `then` are read next, if it is not null.
void attend_decode(const Group& group, Range rows, const char* then) {
  const CausalArgs& args = group.args;
  const int64_t key_size = args.q.size, value_size = args.v.size;
  const Range visible = group.visible(rows.begin);
  // A block's scores are written as whole vectors, from wherever in the line they start.
  const int64_t length = greater<int64_t>(visible.size(), 0);
  const int64_t line = round_up(length + kLanes, kLanes);
  float* widened = group.context.scratch_at<float>(args.widened_offset);
  float* scores = group.context.scratch_at<float>(args.scores_offset);
  float *queries[kDecodeQueries], *results[kDecodeQueries], totals[kDecodeQueries];
  for (int64_t i = 0; i < rows.size(); ++i)
    queries[i] = group.at(args.q, rows.begin + i), results[i] = group.at(args.y, rows.begin + i);
  // Calls body(query, its scores, block, keys in the block, what to prefetch) for each pair of a
  // block and a query. Each block prefetches the next, and the last one what is at `after`.
  const auto for_blocks = [&](const Heads& x, const char* after, auto body) NNCLI_INLINE_LAMBDA {
    const int64_t row_bytes = x.size * bytes_of(x.type);
    for (int64_t first = visible.begin, count; first < visible.end; first += count) {
      count = block_size(first, visible.end);
      const bool is_last = first + count == visible.end;
      const int64_t coming =
          is_last ? lesser(length, kKeyBlock) : block_size(first + count, visible.end);
      Lookahead ahead{is_last ? after : group.address(x, first + count)};
      if (ahead.next) ahead.step = round_up(divide_up(coming * row_bytes, count * rows.size()), 16);
      const auto for_queries = [&](auto* block) NNCLI_INLINE_LAMBDA {
        for (int64_t i = 0; i < rows.size(); ++i, ahead.next += count * ahead.step)
          body(i, scores + i * line + first - visible.begin, block, count, ahead);
      };
      if (x.type == Type::FLOAT16 && x.size % kLanes == 0)
        for_queries(reinterpret_cast<const Float16*>(group.address(x, first)));
      else
        for_queries(group.block(x, first, count, widened));
    }
  };
  for_blocks(args.k, length ? group.address(args.v, visible.begin) : nullptr,
             [&](int64_t i, float* row, auto* keys, int64_t count, Lookahead ahead) {
               dot_rows(row, queries[i], keys, count, key_size, key_size, ahead);
             });
  for (int64_t i = 0; i < rows.size(); ++i) {
    float* row = scores + i * line;
    const float factor = args.softcap ? args.scale / args.softcap : args.scale;
    for_vectors(length, [=](int64_t at, int64_t) { store(row + at, load(row + at) * factor); });
    if (args.softcap) soft_cap(row, length, args.softcap);
    if (args.distances) group.add_bias(row, 1, rows.begin + i, visible, 1);
    // The sink is one more score, which adds to the total but has no value.
    row[length] = args.has_sinks ? greater(kLowest, group.sink(rows.begin + i)) : kLowest;
    totals[i] = exponentiate(row, row, length + 1, 1);
    std::memset(results[i], 0, value_size * sizeof(float));
  }
  for_blocks(args.v, then,
             [&](int64_t i, float* row, auto* values, int64_t count, Lookahead ahead) {
               add_rows(results[i], row, values, count, value_size, value_size, ahead);
             });
  for (int64_t i = 0; i < rows.size(); ++i)
    for_vectors(value_size, [&](int64_t at, int64_t n) {
      store(results[i] + at, load(results[i] + at, n) / totals[i], n);
    });
}

}  // namespace

NNCLI_KERNEL(causal_attention, CausalArgs) {
  int64_t bands = 0, decode_rows = 0;
  for_runs(args, context, [&](Group group) {
    if (!is_prefill(group)) return void(decode_rows += args.groups * group.rows());
    // Later queries see more keys, so the bands are dealt to the tiles round-robin.
    for (; group.index < args.groups; ++group.index)
      for (int64_t row = 0; row < group.rows(); row += kWidth)
        if (bands++ % tile.count == tile.index)
          attend_prefill(group, {row, lesser(row + kWidth, group.rows())});
  });
  if (!decode_rows) return;
  // This tile's share is counted from the start of the present run.
  Range part = share(decode_rows, tile);
  // Each band waits until the next is known, so that it can prefetch that one's first keys.
  Group earlier{{}, args, context};
  Range waiting{};
  for_runs(args, context, [&](Group group) {
    if (is_prefill(group)) return;
    const int64_t rows = group.rows(), alike = args.is_causal ? args.group_size : rows;
    const Range within{greater<int64_t>(part.begin, 0), lesser(part.end, args.groups * rows)};
    for_bands(within, alike, kDecodeQueries, [&](int64_t line, Range band) {
      const int64_t first = line * alike % rows;
      group.index = line * alike / rows;
      const Range visible = group.visible(first);
      if (waiting.size())
        attend_decode(earlier, waiting,
                      visible.size() > 0 ? group.address(args.k, visible.begin) : nullptr);
      static_cast<Run&>(earlier) = group, waiting = {first + band.begin, first + band.end};
    });
    part = {part.begin - args.groups * rows, part.end - args.groups * rows};
  });
  if (waiting.size()) attend_decode(earlier, waiting, nullptr);
}

NNCLI_KERNEL(append, AppendArgs) {
  const int64_t row = args.y.size * bytes_of(args.y.type);
  for (auto [at, end] = share(args.batch * args.heads, tile); at < end; ++at) {
    const int64_t item = at / args.heads, head = at % args.heads;
    const int64_t start = context.at<int64_t>(args.starts)[item];
    if (start < 0 || start > args.cache_length || start > args.capacity - args.steps)
      return context.fail(start);
    char* y = start_of(args.y, context, item, head, 0);
    if (start) std::memcpy(y, start_of(args.cache, context, item, head, 0), start * row);
    for (int64_t time = 0; time < args.steps; ++time)
      std::memcpy(y + (start + time) * row, start_of(args.appended, context, item, head, time),
                  row);
    std::memset(y + (start + args.steps) * row, 0, (args.capacity - start - args.steps) * row);
  }
}

NNCLI_KERNEL(paged_append, PagedAppendArgs) {
  const Heads& pool = args.pool;
  for_bands(share(args.batch * args.heads, tile), args.heads, args.heads,
            [&](int64_t item, Range heads) {
              const int64_t length = context.at<int64_t>(args.lengths)[item];
              const int64_t* blocks = blocks_of(args.paging, context, item, length);
              if (length < args.steps || !blocks) return context.fail(length);
              for (int64_t head = heads.begin; head < heads.end; ++head)
                for (int64_t time = 0, at = length - args.steps; at < length; ++time, ++at) {
                  char* to = start_of(pool, context, blocks[at / kKeyBlock], head, at % kKeyBlock);
                  const char* from = start_of(args.appended, context, item, head, time);
                  cast(Type::FLOAT32, pool.type, {to, from, nullptr, nullptr, pool.size});
                }
            });
}

}  // namespace NNCLI_ISA
