// Finds the largest or the smallest elements along an axis: ArgMax, ArgMin, and TopK with a small
// k.
//
// Each value becomes an integer key, so that one comparison serves every dtype, both directions and
// NaN. Each lane keeps its greatest key and that key's index. The last of equal extremes is found
// by walking backwards. For several extremes, each lane keeps a sorted list, by insertion.
#include <limits>

#include "elementwise.h"
#include "short_rows.h"
#include "transpose.h"

namespace NNCLI_ISA {
namespace {

// Rows of up to so many elements are transposed to find one extreme.
constexpr int64_t kWidestSearched = 64;

// Returns the greatest lane.
template <class Key, int Size>
NNCLI_INLINE Key greatest(Vector<Key, Size> v) {
  if constexpr (Size == 2 * sizeof(Key)) {
    return greater(v[0], v[1]);
  } else {
    using Half = Vector<Key, Size / 2>;
    const char* halves = reinterpret_cast<const char*>(&v);
    return greatest<Key, Size / 2>(
        greater(load_as<Half>(halves), load_as<Half>(halves + Size / 2)));
  }
}

template <class T>
struct Search {
  using Key = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
  using Keys = Vector<Key, kBytes>;
  static constexpr int64_t kCount = kBytes / sizeof(Key);
  static constexpr Key kLowest = std::numeric_limits<Key>::min(), kHighest = ~kLowest;

  int64_t length;
  bool last;
  Key flip, nan_key;

  Search(const SearchArgs& args, bool nan_wins)
      : length(args.length),
        last(args.last),
        flip((args.largest ? 0 : -1) ^ (std::is_same_v<T, uint64_t> ? kLowest : 0)),
        nan_key(nan_wins ? kHighest : kLowest) {}

  NNCLI_INLINE Keys keys(const T* x, int64_t count) const {
    if constexpr (sizeof(T) == 1) {
      return widen(x, count) ^ flip;
    } else {
      const Keys bits = (Keys)load(reinterpret_cast<const float*>(x), count * sizeof(T) / 4);
      if constexpr (std::is_integral_v<T>) {
        return bits ^ flip;
      } else {
        const auto values = (Vector<T, kBytes>)bits;
        const Keys ordered = bits < 0 ? -(bits & kHighest) : bits;  // Both zeros become 0.
        return values == values ? ordered ^ flip : Keys{} + nan_key;
      }
    }
  }

  // Writes the index of the extreme in each of some columns of [length, stride].
  void in_columns(int64_t* y, const T* x, int64_t stride, int64_t columns) const {
    const Search search = *this;
    const int64_t step = last ? -stride : stride;
    const T* first = last ? x + (length - 1) * stride : x;
    for_vectors<kCount>(columns, [&](int64_t column, int64_t n) NNCLI_INLINE_LAMBDA {
      Keys best = search.keys(first + column, n), found{}, at{};
      for (int64_t i = 1; i < search.length; ++i) {
        const Keys next = search.keys(first + column + i * step, n);
        at += 1;
        found = next > best ? at : found, best = greater(next, best);
      }
      if (search.last) found = at - found;
      for (int lane = 0; lane < n; ++lane) y[column + lane] = found[lane];
    });
  }

  // Does the same for the first `wanted` extremes, which go to [wanted, stride].
  void several_in_columns(int64_t* y, const T* x, int64_t stride, int64_t columns,
                          int64_t wanted) const {
    const Search search = *this;
    for (int64_t column = 0; column < columns; column += kCount) {
      const int64_t n = lesser(kCount, columns - column);
      Keys best[kMostExtremes], found[kMostExtremes];
      for (int64_t i = 0; i < search.length; ++i) {
        const Keys key = search.keys(x + column + i * stride, n);
        if (i >= 16 * wanted && !any_of((Ints)(key > best[wanted - 1]))) continue;
        Keys carried = key, index = Keys{} + Key(i);
        for (int64_t rank = 0; rank < lesser(i, wanted); ++rank) {
          const Keys kept = best[rank], kept_index = found[rank];
          const auto shifts = key > kept;
          best[rank] = shifts ? carried : kept, found[rank] = shifts ? index : kept_index;
          carried = shifts ? kept : carried, index = shifts ? kept_index : index;
        }
        if (i < wanted) best[i] = carried, found[i] = index;
      }
      for (int64_t rank = 0; rank < wanted; ++rank)
        for (int lane = 0; lane < n; ++lane) y[rank * stride + column + lane] = found[rank][lane];
    }
  }

  // Returns the index of the extreme in a row that fills a vector. Its last vector overlaps the one
  // before.
  NNCLI_INLINE int64_t in_row(const T* x) const {
    const int64_t end = length - kCount;
    const auto keys_at = [&](int64_t at) { return keys(x + (last ? end - at : at), kCount); };
    Keys best = keys_at(0), found{}, lanes;
    for (int64_t next = kCount; next < length; next += kCount) {
      const int64_t at = lesser(next, end);
      const Keys some = keys_at(at);
      found = some > best ? Keys{} + Key(at) : found, best = greater(some, best);
    }
    for (int i = 0; i < kCount; ++i) lanes[i] = i;
    found += last ? Key(kCount - 1) - lanes : lanes;
    const Keys negated = best == greatest<Key, kBytes>(best) ? -found : Keys{} + kLowest;
    const int64_t steps = -greatest<Key, kBytes>(negated);
    return last ? length - 1 - steps : steps;
  }
};

// Calls done(rows, columns) whenever it has written the indices of such a part of [outer, inner].
template <class T, class Done>
void find_extremes(const SearchArgs& args, const T* x, int64_t* y, Tile tile, bool nan_wins,
                   Done done) {
  const Search<T> search(args, nan_wins);
  const int64_t inner = args.inner, width = args.length * inner, wanted = args.count;
  const auto in_columns = [&](int64_t* to, const T* from, int64_t stride, int64_t columns) {
    if (wanted == 1) return search.in_columns(to, from, stride, columns);
    search.several_in_columns(to, from, stride, columns, wanted);
  };
  if (has_short_rows(args, wanted == 1 ? kWidestSearched : kWidestTransposedRow))
    return for_transposed_rows(
        x, args.outer, width, tile, [&](const T* block, int64_t first, int64_t count) {
          alignas(64) int64_t found[kBlockElements];
          const int64_t results = wanted * inner;
          in_columns(results > 1 ? found : y + first, block, inner * count, inner * count);
          if (results > 1) store_rows(y + first * results, found, results, count);
          done(Range{first, first + count}, Range{0, inner});
        });
  if (inner == 1 && wanted == 1 && width >= search.kCount) {
    for (auto [row, end] = share(args.outer, tile); row < end; ++row) {
      y[row] = search.in_row(x + row * width);
      done(Range{row, row + 1}, Range{0, 1});
    }
    return;
  }
  for_bands(share(args.outer * inner, tile), inner, inner, [&](int64_t outer, Range part) {
    in_columns(y + outer * wanted * inner + part.begin, x + outer * width + part.begin, inner,
               part.size());
    done(Range{outer, outer + 1}, part);
  });
}

}  // namespace

// As in NumPy, NaN is the extreme.
NNCLI_KERNEL(arg_extreme, SearchArgs) {
  with_type(args.type, [&](auto zero) {
    find_extremes(args, context.at<decltype(zero)>(args.x), context.at<int64_t>(args.indices), tile,
                  true, [](Range, Range) {});
  });
}

// As in a sort, NaN comes last.
NNCLI_KERNEL(top_few, SearchArgs) {
  with_type(args.type, [&](auto zero) {
    using T = decltype(zero);
    const T* x = context.at<T>(args.x);
    T* values = context.at<T>(args.values);
    int64_t* indices = context.at<int64_t>(args.indices);
    const int64_t length = args.length, inner = args.inner, wanted = args.count;
    find_extremes(args, x, indices, tile, false, [=](Range rows, Range columns) {
      for (int64_t rank = 0; rank < wanted; ++rank)
        for (int64_t column = columns.begin; column < columns.end; ++column)
          for (int64_t row = rows.begin; row < rows.end; ++row) {
            const int64_t at = (row * wanted + rank) * inner + column;
            values[at] = x[(row * length + indices[at]) * inner + column];
          }
    });
  });
}

}  // namespace NNCLI_ISA
