// Implements TopK, Unique and NonZero.
//
// TopK and Unique compare integer keys that sort as the values do, so one sort serves every dtype.
// The standard algorithms are safe here, unlike in other kernels: they are instantiated for types
// that belong to this file, so the linker cannot merge them across instruction sets.
#include <algorithm>

#include "elementwise.h"

namespace NNCLI_ISA {
namespace {

// Calls body(T()) for a type of 4 or 8 bytes.
template <class Body>
void with_wide_type(Type type, Body body) {
  with_type(type, [&](auto zero) {
    if constexpr (sizeof zero > 1) body(zero);
  });
}

// Returns a key that ascends or descends with the value. NaN comes last either way.
template <class T>
NNCLI_INLINE uint64_t key_of(T x, bool descending) {
  constexpr uint64_t kTop = 1ull << 63;
  uint64_t key;
  if constexpr (std::is_integral_v<T>) {
    key = std::is_signed_v<T> ? uint64_t(x) ^ kTop : x;
  } else {
    if (x != x) return ~0ull;
    key = __builtin_bit_cast(uint64_t, x + 0.0);
    key = key & kTop ? ~key : key | kTop;
  }
  return descending ? ~key : key;
}

struct Candidate {
  uint64_t key;
  int64_t index;
  bool operator<(const Candidate& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
};
static_assert(sizeof(Candidate) == kSortEntryBytes);

// Leaves a row's top k in `kept`, in order. It collects the elements that beat the k-th best so
// far, and prunes them by quickselect when they fill the capacity. Most vectors are skipped whole.
template <class T>
void top_k_of_row(const SearchArgs& args, const T* x, Candidate* kept) {
  typedef T Values __attribute__((vector_size(kBytes)));
  constexpr int64_t kCount = kBytes / sizeof(T);
  const int64_t wanted = args.count, capacity = args.capacity;
  int64_t size = 0, at = 0;
  for (; at < lesser(capacity, args.length); ++at) kept[size++] = {key_of(x[at], args.largest), at};
  while (at < args.length) {
    std::nth_element(kept, kept + wanted - 1, kept + size);
    const Candidate worst = kept[(size = wanted) - 1];
    const T threshold = x[worst.index];
    while (at < args.length && size < capacity) {
      for (; at + kCount <= args.length; at += kCount) {
        const Values some = load_as<Values>(x + at);
        if (any_of((Ints) ~(args.largest ? some <= threshold : some >= threshold))) break;
      }
      for (const int64_t end = lesser(at + kCount, args.length); at < end; ++at) {
        kept[size] = {key_of(x[at], args.largest), at};
        size += kept[size].key < worst.key;
      }
    }
  }
  std::nth_element(kept, kept + wanted - 1, kept + size);
  std::sort(kept, kept + wanted);
}

// A slice is sorted by the key of its first element, which settles most comparisons.
using Slice = Candidate;

// Sorts stably, least significant byte first, skipping the bytes in which all keys agree.
void radix_sort(Slice* items, Slice* spare, int64_t count) {
  uint64_t varying = 0;
  for (int64_t at = 0; at < count; ++at) varying |= items[at].key ^ items[0].key;
  for (int shift = 0; shift < 64; shift += 8) {
    if (!(varying >> shift & 255)) continue;
    int64_t starts[257] = {};
    for (int64_t at = 0; at < count; ++at) ++starts[(items[at].key >> shift & 255) + 1];
    for (int digit = 0; digit < 256; ++digit) starts[digit + 1] += starts[digit];
    for (int64_t at = 0; at < count; ++at)
      spare[starts[items[at].key >> shift & 255]++] = items[at];
    std::memcpy(items, spare, count * sizeof(Slice));
  }
}

template <class T>
void find_distinct(const UniqueArgs& unique, const Context& context) {
  const SearchArgs& args = unique.search;
  const int64_t length = args.length, inner = args.inner;
  const T* x = context.at<T>(args.x);
  const auto compare = [&](Slice a, Slice b) {
    if (a.key != b.key) return a.key < b.key ? -1 : 1;
    for (int64_t outer = 0; outer < args.outer; ++outer)
      for (int64_t i = !outer; i < inner; ++i) {
        const auto key = [&](Slice s) {
          return key_of(x[(outer * length + s.index) * inner + i], false);
        };
        if (key(a) != key(b)) return key(a) < key(b) ? -1 : 1;
      }
    return 0;
  };
  Slice *order = context.scratch_at<Slice>(0),
        *firsts = context.scratch_at<Slice>(unique.spare_offset);
  int64_t *inverse = context.at<int64_t>(unique.inverse),
          *counts = context.at<int64_t>(unique.counts);
  for (int64_t at = 0; at < length; ++at) order[at] = {key_of(x[at * inner], false), at};
  if (args.outer * inner == 1)
    radix_sort(order, firsts, length);
  else
    std::sort(order, order + length, [&](Slice a, Slice b) {
      const int sign = compare(a, b);
      return sign ? sign < 0 : a.index < b.index;
    });
  int64_t count = 0;
  for (int64_t at = 0; at < length; ++at) {
    if (!at || compare(order[at - 1], order[at])) firsts[count++] = order[at];
    inverse[order[at].index] = firsts[count - 1].index;
  }
  if (!unique.ascending)
    std::sort(firsts, firsts + count, [](Slice a, Slice b) { return a.index < b.index; });
  for (int64_t at = 0; at < count; ++at) {
    const int64_t first = context.at<int64_t>(args.indices)[at] = firsts[at].index;
    order[first].index = at, counts[at] = 0;
    for (int64_t outer = 0; outer < args.outer; ++outer)
      std::memcpy(context.at<T>(args.values) + (outer * count + at) * inner,
                  x + (outer * length + first) * inner, inner * sizeof(T));
  }
  for (int64_t at = 0; at < length; ++at) ++counts[inverse[at] = order[inverse[at]].index];
  for (const Ref size : unique.sizes) *context.at<int64_t>(size) = count;
}

}  // namespace

NNCLI_KERNEL(top_k, SearchArgs) {
  Candidate* kept = reinterpret_cast<Candidate*>(context.scratch);
  with_wide_type(args.type, [&](auto zero) {
    using T = decltype(zero);
    for (auto [row, end] = share(args.outer, tile); row < end; ++row) {
      const T* x = context.at<T>(args.x) + row * args.length;
      top_k_of_row(args, x, kept);
      for (int64_t i = 0, at = row * args.count; i < args.count; ++i, ++at)
        context.at<T>(args.values)[at] = x[context.at<int64_t>(args.indices)[at] = kept[i].index];
    }
  });
}

NNCLI_KERNEL(unique, UniqueArgs) {
  with_wide_type(args.search.type,
                 [&](auto zero) { find_distinct<decltype(zero)>(args, context); });
}

NNCLI_KERNEL(non_zero, NonZeroArgs) {
  const uint8_t* flags = context.at<uint8_t>(args.flags);
  int64_t size = 1, count = 0, found = 0, index[kMaxRank] = {};
  for (int64_t axis = 0; axis < args.rank; ++axis) size *= args.sizes[axis];
  for_vectors(size, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    count += int(sum_of(widen(flags + at, n) != 0 ? splat(1.0f) : Floats{}));
  });
  *context.at<int64_t>(args.count) = count;
  if (!args.rank || !count) return;
  const int64_t last = args.rank - 1, width = args.sizes[last];
  int64_t *positions = context.at<int64_t>(args.positions), *columns = positions + last * count;
  for (; found < count; flags += width) {
    const int64_t first = found;
    for_vectors<kBytes>(width, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
      if (!any_of((Ints)load(flags + at, n) != 0)) return;
      // This writes one past the last index. There is room for that, unless every flag is set.
      for (int64_t i = at; i < at + n; ++i) columns[found] = i, found += flags[i] != 0;
    });
    for (int64_t axis = 0; axis < last; ++axis)
      for (int64_t at = first; at < found; ++at) positions[axis * count + at] = index[axis];
    for (int64_t axis = last; axis-- && ++index[axis] == args.sizes[axis];) index[axis] = 0;
  }
}

}  // namespace NNCLI_ISA
