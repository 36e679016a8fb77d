// Attention over a cache, a block of keys at a time, and only over those that a query can see.
//
// Many queries lie across the lanes. Keys and values are then the side of a product that is
// broadcast, so they need no packing, and the running softmax needs no step across lanes.
#include "../simd/math.h"
#include "elementwise.h"
#include "fold.h"
#include "rows.h"

namespace NNCLI_ISA {
namespace {

constexpr int kVectors = kRegisters == 32 ? 3 : 2, kWidth = kVectors * kLanes;
constexpr int kRows = kRegisters == 32 ? 8 : 6;
constexpr int64_t kBlock = 48, kFewQueries = 4;
constexpr float kLog2E = 1.44269504f, kLowest = -3.4e38f;

char* start_of(const Heads& x, const Context& context, int64_t item, int64_t head, int64_t time) {
  const int64_t offset = item * x.strides[0] + head * x.strides[1] + time * x.strides[2];
  return context.at<char>(x.data) + offset * bytes_of(x.type);
}

// The query heads that share one head of keys. Their rows run over the heads, then over time.
struct Group {
  const CausalArgs& args;
  const Context& context;
  int64_t item, index, length;

  int64_t head(int64_t row) const { return index * args.sharing + row % args.sharing; }
  float* at(const Heads& x, int64_t row) const {
    return reinterpret_cast<float*>(start_of(x, context, item, head(row), row / args.sharing));
  }
  float sink(int64_t row) const { return context.at<float>(args.sinks)[head(row)]; }

  Range seen(int64_t row) const {
    const int64_t end = greater<int64_t>(length - args.steps, 0) + row / args.sharing + 1;
    return {lesser(greater<int64_t>(end - args.window, 0), length), lesser(end, length)};
  }

  // Of keys or values, as floats.
  const float* block(const Heads& x, int64_t first, int64_t count, float* spare) const {
    const char* from = start_of(x, context, item, index, first);
    if (x.type == Type::FLOAT32) return reinterpret_cast<const float*>(from);
    cast(x.type, Type::FLOAT32, {spare, from, nullptr, nullptr, count * x.size});
    return spare;
  }

  // For the block after this one, or else the first of `then`.
  Lookahead ahead(const Heads& x, int64_t next, Range all, const Heads* then) const {
    if (next >= all.end && !then) return {};
    const Heads& source = next < all.end ? x : *then;
    return {start_of(source, context, item, index, next < all.end ? next : all.begin),
            source.size * bytes_of(source.type)};
  }
};

// c[r] = c[r] * kept + the sum of a[r, t] * b[t]. Without `kept`, it starts from zero.
template <int R>
void multiply_tile(float* c, const float* a, int64_t down, int64_t across, const float* b,
                   int64_t terms, const float* kept) {
  Floats sums[R][kVectors];
  NNCLI_UNROLL
  for (int i = 0; i < R * kVectors; ++i)
    sums[i / kVectors][i % kVectors] =
        kept ? load(c + i * kLanes) * load(kept + i % kVectors * kLanes) : Floats{};
  do {
    Floats w[kVectors];
    NNCLI_UNROLL
    for (int v = 0; v < kVectors; ++v) w[v] = load(b + v * kLanes);
    NNCLI_UNROLL
    for (int i = 0; i < R * kVectors; ++i) {
      Floats& sum = sums[i / kVectors][i % kVectors];
      sum = fma(splat(a[i / kVectors * down]), w[i % kVectors], sum);
    }
    a += across, b += kWidth;
  } while (--terms);
  NNCLI_UNROLL
  for (int i = 0; i < R * kVectors; ++i) store(c + i * kLanes, sums[i / kVectors][i % kVectors]);
}

void multiply(float* c, int64_t rows, const float* a, int64_t down, int64_t across, const float* b,
              int64_t terms, const float* kept) {
  for (int64_t row = 0, taken; row < rows; row += taken) {
    taken = rows - row >= kRows ? kRows : rows - row >= 4 ? 4 : 1;
    const auto tile = taken == kRows ? multiply_tile<kRows>
                      : taken == 4   ? multiply_tile<4>
                                     : multiply_tile<1>;
    tile(c + row * kWidth, a + row * down, down, across, b, terms, kept);
  }
}

void cap(float* scores, int64_t count, float factor) {
  for_vectors(count,
              [=](int64_t at, int64_t) { store(scores + at, tanh(load(scores + at)) * factor); });
}

// Scores are in powers of 2.
void attend_together(const Group& group, Range rows) {
  const CausalArgs& args = group.args;
  const int64_t depth = args.q.size, size = args.v.size;
  float *queries = reinterpret_cast<float*>(group.context.scratch),
        *sums = queries + depth * kWidth;
  float *scores = sums + size * kWidth, *spare = scores + kBlock * kWidth;
  const Range earliest = group.seen(rows.begin), latest = group.seen(rows.end - 1);
  const float factor = args.softcap ? args.scale / args.softcap : args.scale * kLog2E;
  float tops[kWidth], totals[kWidth], kept[kWidth];
  int32_t begins[kWidth], ends[kWidth];
  for (int lane = 0; lane < kWidth; ++lane) {
    const int64_t row = lesser(rows.begin + lane, rows.end - 1);
    const float* query = group.at(args.q, row);
    for (int64_t i = 0; i < depth; ++i) queries[i * kWidth + lane] = query[i] * factor;
    const Range seen = group.seen(row);
    begins[lane] = seen.begin - earliest.begin, ends[lane] = seen.end - earliest.begin;
    const float sink = args.has_sinks ? group.sink(row) * kLog2E : -kInfinity;
    tops[lane] = greater(kLowest, sink), totals[lane] = sink > kLowest;
  }
  std::memset(sums, 0, size * kWidth * sizeof(float));
  for (int64_t first = earliest.begin; first < latest.end; first += kBlock) {
    const int64_t count = lesser(kBlock, latest.end - first);
    multiply(scores, count, group.block(args.k, first, count, spare), depth, 1, queries, depth,
             nullptr);
    if (args.softcap) cap(scores, count * kWidth, args.softcap * kLog2E);
    for (int at = 0; at < kWidth; at += kLanes) {
      float* column = scores + at;
      for (int64_t i = 0; (first < latest.begin || first + count > earliest.end) && i < count;
           ++i) {
        const int32_t place = first + i - earliest.begin;
        const Ints is_seen = (load(begins + at) <= place) & (load(ends + at) > place);
        store(column + i * kWidth, is_seen ? load(column + i * kWidth) : splat(-kInfinity));
      }
      const Floats before = load(tops + at);
      const auto larger = [](Floats best, Floats next) { return greater(next, best); };
      const Floats top = larger(
          before,
          fold_block(
              {0, count}, kLowest, [=](int64_t i) { return load(column + i * kWidth); }, larger));
      const auto power = [=](int64_t i) NNCLI_INLINE_LAMBDA {
        const Floats share = exp2_negative(load(column + i * kWidth) - top);
        store(column + i * kWidth, share);
        return share;
      };
      const Floats added =
          fold_block({0, count}, 0, power, [](Floats a, Floats b) { return a + b; });
      const Floats share = exp2_negative(before - top);
      store(tops + at, top), store(kept + at, share);
      store(totals + at, fma(load(totals + at), share, added));
    }
    multiply(sums, size, group.block(args.v, first, count, spare), 1, size, scores, count, kept);
  }
  for (int lane = 0; lane < rows.size(); ++lane) {
    float *y = group.at(args.y, rows.begin + lane), share = totals[lane] ? 1 / totals[lane] : 0;
    for (int64_t i = 0; i < size; ++i) y[i] = sums[i * kWidth + lane] * share;
  }
}

// A few heads at one time, which share each block while it is in the cache.
void attend_apart(const Group& group, Range rows) {
  const CausalArgs& args = group.args;
  const int64_t depth = args.q.size, size = args.v.size;
  const Range seen = group.seen(rows.begin);
  const int64_t length = greater<int64_t>(seen.size(), 0), line = round_up(length + 1, kLanes);
  float *scores = reinterpret_cast<float*>(group.context.scratch),
        *spare = scores + kFewQueries * line;
  float *queries[kFewQueries], *results[kFewQueries], totals[kFewQueries];
  for (int64_t i = 0; i < rows.size(); ++i)
    queries[i] = group.at(args.q, rows.begin + i), results[i] = group.at(args.y, rows.begin + i);
  // Calls body(query, its scores, the block, its keys, what to fetch meanwhile).
  const auto for_blocks = [&](const Heads& x, const Heads* then, auto body) NNCLI_INLINE_LAMBDA {
    for (int64_t first = seen.begin; first < seen.end; first += kBlock) {
      const int64_t count = lesser(kBlock, seen.end - first);
      const float* block = group.block(x, first, count, spare);
      Lookahead ahead = group.ahead(x, first + count, seen, then);
      ahead.step = round_up(divide_up(ahead.step, rows.size()), 16);
      for (int64_t i = 0; i < rows.size(); ++i, ahead.next += count * ahead.step)
        body(i, scores + i * line + first - seen.begin, block, count, ahead);
    }
  };
  for_blocks(args.k, &args.v,
             [&](int64_t i, float* own, const float* keys, int64_t count, Lookahead ahead) {
               dot_rows(own, queries[i], keys, count, depth, depth, ahead);
             });
  for (int64_t i = 0; i < rows.size(); ++i) {
    float* own = scores + i * line;
    const float factor = args.softcap ? args.scale / args.softcap : args.scale;
    for_vectors(length, [=](int64_t at, int64_t) { store(own + at, load(own + at) * factor); });
    if (args.softcap) cap(own, length, args.softcap);
    own[length] = args.has_sinks ? greater(kLowest, group.sink(rows.begin + i)) : kLowest;
    totals[i] = exponentiate(own, own, length + 1, 1);
    std::memset(results[i], 0, size * sizeof(float));
  }
  for_blocks(args.v, nullptr,
             [&](int64_t i, float* own, const float* values, int64_t count, Lookahead ahead) {
               add_rows(results[i], own, values, count, size, size, ahead);
             });
  for (int64_t i = 0; i < rows.size(); ++i)
    for_vectors(size, [&](int64_t at, int64_t n) {
      store(results[i] + at, load(results[i] + at, n) / totals[i], n);
    });
}

}  // namespace

NNCLI_KERNEL(causal_attention, CausalArgs) {
  const int64_t rows = args.steps * args.sharing, groups = args.batch * args.groups;
  const auto with_group = [&](int64_t index, auto body) {
    const int64_t item = index / args.groups, length = context.at<int64_t>(args.lengths)[item];
    if (length < 0 || length > lesser<int64_t>(args.room, INT32_MAX)) return context.fail(length);
    body(Group{args, context, item, index % args.groups, length});
  };
  if (args.steps == 1 || 2 * rows < kWidth)
    return for_bands(share(groups * rows, tile), args.sharing, kFewQueries,
                     [&](int64_t line, Range heads) {
                       const int64_t first = line % args.steps * args.sharing;
                       with_group(line / args.steps, [&](const Group& group) {
                         attend_apart(group, {first + heads.begin, first + heads.end});
                       });
                     });
  // Later queries see more, so the tiles take turns.
  const int64_t bands = divide_up(rows, kWidth);
  for (int64_t at = tile.index; at < groups * bands; at += tile.count)
    with_group(at / bands, [&](const Group& group) {
      attend_together(group, {at % bands * kWidth, lesser((at % bands + 1) * kWidth, rows)});
    });
}

NNCLI_KERNEL(append, AppendArgs) {
  const int64_t row = args.y.size * bytes_of(args.y.type);
  for (auto [at, end] = share(args.batch * args.heads, tile); at < end; ++at) {
    const int64_t item = at / args.heads, head = at % args.heads;
    const int64_t start = context.at<int64_t>(args.starts)[item];
    if (start < 0 || start > args.held || start > args.room - args.steps)
      return context.fail(start);
    char* y = start_of(args.y, context, item, head, 0);
    if (!args.in_place && start)
      std::memcpy(y, start_of(args.cache, context, item, head, 0), start * row);
    for (int64_t time = 0; time < args.steps; ++time)
      std::memcpy(y + (start + time) * row, start_of(args.fresh, context, item, head, time), row);
    if (!args.in_place)
      std::memset(y + (start + args.steps) * row, 0, (args.room - start - args.steps) * row);
  }
}

}  // namespace NNCLI_ISA
