// Normalizes rows, or groups of columns, to zero mean and unit variance.
//
// The variance takes a second pass over the centered values, since the one-pass formula cancels
// badly. Where the mean dwarfs the spread, a further pass corrects the mean's own rounding error.
#include "fold.h"
#include "short_rows.h"

namespace NNCLI_ISA {
namespace {

// Returns whether the values differ so little, beside their size, that the mean's rounding shows.
NNCLI_INLINE bool is_flat(float mean, float variance) { return mean * mean > 16 * variance; }

// This is a block of a matrix's columns, which holds whole groups.
struct Columns {
  const float* x;
  int64_t rows, stride, count, group;
  double* totals;

  // Sets each column's entry to the mean of function(values, column) over its group. It sums blocks
  // of rows in float32, and adds those sums up in float64.
  template <class Function>
  void average(float* means, Function function) const {
    for (int64_t i = 0; i < count; ++i) totals[i] = 0;
    for (int64_t first = 0; first < rows; first += kFoldBlock) {
      const int64_t end = lesser(first + kFoldBlock, rows);
      for_vectors(count, [&](int64_t at, int64_t) { store(means + at, Floats{}); });
      for (int64_t row = first; row < end; ++row)
        for_vectors(count, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
          store(means + at, load(means + at) + function(load(x + row * stride + at, n), at));
        });
      for (int64_t i = 0; i < count; ++i) totals[i] += means[i];
    }
    for (int64_t first = 0; first < count; first += group) {
      double total = 0;
      for (int64_t i = first; i < first + group; ++i) total += totals[i];
      for (int64_t i = first; i < first + group; ++i) means[i] = total / (rows * group);
    }
  }
};

// Rows of up to so many elements are transposed.
constexpr int64_t kWidestNormalized = 24;

// Normalizes each column of [length, count] on its own. It always corrects the mean.
void normalize_each_column(const NormalizeArgs& args, float* y, const float* x, int64_t count,
                           const float* scale, const float* shift) {
  const int64_t length = args.length;
  for_vectors(count, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    Floats mean{}, correction{};
    const auto centered = [&](int64_t i) NNCLI_INLINE_LAMBDA {
      return load(x + i * count + at, n) - mean - correction;
    };
    const auto average = [&](auto function) NNCLI_INLINE_LAMBDA {
      Floats total{};
      for (int64_t i = 0; i < length; ++i) total += function(centered(i));
      return total / float(length);
    };
    if (args.center) {
      mean = average([](Floats v) { return v; });
      correction = average([](Floats v) { return v; });
    }
    const Floats factor = 1 / sqrt(average([](Floats v) { return v * v; }) + args.epsilon);
    for (int64_t i = 0; i < length; ++i) {
      Floats v = centered(i) * factor;
      if (scale) v *= scale[i];
      if (shift) v += shift[i];
      store(y + i * count + at, v, n);
    }
  });
}

}  // namespace

NNCLI_KERNEL(normalize, NormalizeArgs) {
  const Range rows = share(args.rows, tile);
  const int64_t length = args.length;
  const float* scale = args.has_scale ? context.at<float>(args.scale) : nullptr;
  const float* shift = args.has_shift ? context.at<float>(args.shift) : nullptr;
  if (args.rows >= kLanes && length <= kWidestNormalized)
    return for_transposed_rows(context.at<float>(args.x), args.rows, length, tile,
                               [&](const float* block, int64_t first, int64_t count) {
                                 alignas(64) float results[kBlockElements];
                                 normalize_each_column(args, results, block, count, scale, shift);
                                 store_rows(context.at<float>(args.y) + first * length, results,
                                            length, count);
                               });
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = context.at<float>(args.x) + row * length;
    float* y = context.at<float>(args.y) + row * length;
    const float mean = args.center ? sum_row(x, length, [](Floats v) { return v; }) / length : 0;
    const auto variance_about = [&](float correction) NNCLI_INLINE_LAMBDA {
      const auto square = [=](Floats v) {
        return (v - mean - correction) * (v - mean - correction);
      };
      return sum_row(x, length, square) / length + args.epsilon;
    };
    float correction = 0, variance = variance_about(0);
    if (is_flat(mean, variance)) {
      correction = sum_row(x, length, [=](Floats v) { return v - mean; }) / length;
      variance = variance_about(correction);
    }
    const float factor = 1 / __builtin_sqrtf(variance);
    for_vectors(length, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
      Floats v = (load(x + at, n) - mean - correction) * factor;
      if (scale) v *= load(scale + at, n);
      if (shift) v += load(shift + at, n);
      store(y + at, v, n);
    });
  }
}

NNCLI_KERNEL(normalize_columns, NormalizeArgs) {
  const int64_t width = args.columns, blocks = divide_up(width, args.block);
  float* means = context.scratch_at<float>(args.means_offset);
  float* corrections = context.scratch_at<float>(args.corrections_offset);
  float* factors = context.scratch_at<float>(args.factors_offset);
  double* totals = context.scratch_at<double>(args.totals_offset);
  const int64_t padded_bytes = round_up(args.block, kLanes) * sizeof(float);
  for (auto [item, end] = share(args.rows * blocks, tile); item < end; ++item) {
    const int64_t first = item % blocks * args.block, count = lesser(args.block, width - first);
    const int64_t offset = item / blocks * args.length * width + first;
    const float* x = context.at<float>(args.x) + offset;
    float* y = context.at<float>(args.y) + offset;
    const Columns columns{x, args.length, width, count, args.group, totals};
    const auto centered = [=](Floats v, int64_t at) {
      return v - load(means + at) - load(corrections + at);
    };
    const auto square = [=](Floats v, int64_t at) { return centered(v, at) * centered(v, at); };
    std::memset(means, 0, padded_bytes);
    std::memset(corrections, 0, padded_bytes);
    if (args.center) columns.average(means, [](Floats v, int64_t) { return v; });
    columns.average(factors, square);
    bool flat = false;
    for (int64_t i = 0; i < count; ++i) flat |= is_flat(means[i], factors[i] + args.epsilon);
    if (flat) {
      columns.average(corrections, [=](Floats v, int64_t at) { return v - load(means + at); });
      columns.average(factors, square);
    }
    for (int64_t i = 0; i < count; ++i) factors[i] = 1 / __builtin_sqrtf(factors[i] + args.epsilon);
    const float* scale = args.has_scale ? context.at<float>(args.scale) + first : nullptr;
    const float* shift = args.has_shift ? context.at<float>(args.shift) + first : nullptr;
    for (int64_t row = 0; row < args.length; ++row, x += width, y += width)
      for_vectors(count, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
        Floats v = centered(load(x + at, n), at) * load(factors + at);
        if (scale) v *= load(scale + at, n);
        if (shift) v += load(shift + at, n);
        store(y + at, v, n);
      });
  }
}

}  // namespace NNCLI_ISA
