// Computes max and average pooling over channels-last images.
//
// A small window over many channels is combined directly, with the channels in the lanes. Otherwise
// the pooling is separable: the window's rows are combined into one line, and then its columns.
// Both passes see a row as a flat array, so that few channels fill the lanes too. Each window is
// cut to the image, so padding is never stored or read.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

// The line of a separable pooling has this many bytes, and so stays in the L1 cache.
constexpr int64_t kLineBytes = 24576;

// Combine merges two vectors. finisher(window's top, window's left) returns the function that makes
// the output from a window's merged pixels.
template <class T, class V, class Combine, class Finisher>
struct Pool {
  static constexpr int64_t kCount = kBytes / sizeof(T), kLine = kLineBytes / sizeof(T);
  Geometry g;
  V start;
  Combine combine;
  Finisher finisher;

  NNCLI_INLINE int64_t left_of(int64_t out_x) const { return out_x * g.stride_x - g.pad_left; }
  NNCLI_INLINE int64_t extent() const { return (g.kernel_width - 1) * g.dilation_x + 1; }
  NNCLI_INLINE int64_t row_step() const { return g.dilation_y * g.width * g.channels; }
  NNCLI_INLINE Range taps_across(int64_t left) const {
    return taps_inside(left, g.kernel_width, g.dilation_x, g.width);
  }

  // Returns whether one vector holds several outputs' pixels.
  NNCLI_INLINE bool is_narrow() const {
    return g.channels < kCount && g.channels * g.stride_x <= kCount;
  }

  // Returns how many channels a separable pooling takes at once, so that the line holds a few
  // windows. It returns 0 if the direct way is better.
  int64_t separable_channels() const {
    const int64_t taps = g.kernel_height * g.kernel_width, room = kLine / 4 / extent();
    const int64_t separable_taps = g.kernel_height * g.stride_x + g.kernel_width;
    if (g.out_width < 4 || !(is_narrow() || (taps > 9 && 2 * taps > 3 * separable_taps))) return 0;
    if (g.channels <= room) return g.channels;
    return room < 4 * kCount ? room / kCount * kCount : room / (4 * kCount) * (4 * kCount);
  }

  // Writes a row of outputs from `height` rows of the image, the first of which is at `x`.
  void directly(T* y, const T* x, int64_t top, int64_t height) const {
    const Pool pool = *this;
    const int64_t channels = g.channels, down = row_step(), across = g.dilation_x * channels;
    for (int64_t out_x = 0; out_x < pool.g.out_width; ++out_x, y += channels) {
      const int64_t left = pool.left_of(out_x);
      const Range taps = pool.taps_across(left);
      const T* corner = x + left * channels + taps.begin * across;
      const auto finish = pool.finisher(top, left);
      const auto window = [&](int64_t height, int64_t width) NNCLI_INLINE_LAMBDA {
        for_vectors<kCount>(channels, [&](int64_t c, int64_t count) NNCLI_INLINE_LAMBDA {
          V result = pool.start;
          for (int64_t i = 0; i < height; ++i)
            for (int64_t j = 0; j < width; ++j)
              result = pool.combine(result, load(corner + i * down + j * across + c, count));
          store(y + c, finish(result), count);
        });
      };
      // The common sizes are constants, so that their loops unroll.
      if (height == 2 && taps.size() == 2)
        window(2, 2);
      else if (height == 3 && taps.size() == 3)
        window(3, 3);
      else
        window(height, taps.size());
    }
  }

  // Merges `taps` arrays of `size` elements, which lie `step` apart. `to` may be `from`. The line
  // has a vector to spare, so what is read from it or written to it need not be partial.
  template <bool FromLine, bool ToLine, class Finish>
  NNCLI_INLINE void merge(T* to, const T* from, int64_t size, int64_t taps, int64_t step,
                          Finish finish) const {
    int64_t at = 0;
    for (; taps > 0 && at + 4 * kCount <= size; at += 4 * kCount) {
      V results[4];
      NNCLI_UNROLL
      for (int i = 0; i < 4; ++i) results[i] = load(from + at + i * kCount);
      for (int64_t tap = 1; tap < taps; ++tap) {
        NNCLI_UNROLL
        for (int i = 0; i < 4; ++i)
          results[i] = combine(results[i], load(from + tap * step + at + i * kCount));
      }
      NNCLI_UNROLL
      for (int i = 0; i < 4; ++i) store(to + at + i * kCount, finish(results[i]));
    }
    for (; at < size; at += kCount) {
      V result = start;
      for (int64_t tap = 0; tap < taps; ++tap)
        result = combine(result, load(from + tap * step + at, FromLine ? kCount : size - at));
      store(to + at, finish(result), ToLine ? kCount : size - at);
    }
  }

  // Does what `directly` does, for some channels, and for `most` outputs at a time. The outputs in
  // `whole` have their whole window's width inside the image.
  void separably(T* y, const T* x, int64_t top, int64_t height, int64_t channels, int64_t most,
                 Range whole) const {
    alignas(64) T line[kLine + kCount];
    const Pool pool = *this;
    const int64_t across = g.dilation_x * channels, stride = g.stride_x, pixel = g.channels;
    const bool is_flat = channels == pixel;
    for (int64_t first = 0; first < g.out_width; first += most) {
      const int64_t end = lesser(first + most, g.out_width);
      const int64_t origin = greater<int64_t>(left_of(first), 0);
      const int64_t span =
          greater<int64_t>(lesser(left_of(end - 1) + extent(), g.width) - origin, 0);
      store(line + span * channels, start);
      for (int64_t at = 0, pixels = is_flat ? span : 1; at < span; at += pixels)
        pool.template merge<false, true>(line + at * channels, x + (origin + at) * pixel,
                                         pixels * channels, height, pool.row_step(),
                                         [](V v) { return v; });
      const auto one_by_one = [&](int64_t begin, int64_t stop) {
        for (int64_t out_x = begin; out_x < stop; ++out_x) {
          const int64_t left = pool.left_of(out_x);
          const Range taps = pool.taps_across(left);
          const int64_t at = taps.size() > 0 ? (left - origin) * channels + taps.begin * across : 0;
          pool.template merge<true, false>(y + out_x * pixel, line + at, channels, taps.size(),
                                           across, pool.finisher(top, left));
        }
      };
      const Range flat{greater(first, whole.begin), lesser(end, whole.end)};
      if (!is_flat || flat.size() <= 0 || (stride > 1 && !is_narrow())) {
        one_by_one(first, end);
        continue;
      }
      one_by_one(first, flat.begin), one_by_one(flat.end, end);
      // A stride is applied afterwards, to the results for every position.
      T *to = y + flat.begin * channels, *from = line + (left_of(flat.begin) - origin) * channels;
      pool.template merge<true, false>(stride > 1 ? line : to, from,
                                       ((flat.size() - 1) * stride + 1) * channels, g.kernel_width,
                                       across, finisher(top, left_of(flat.begin)));
      if (stride > 1) copy_block(sizeof(T), to, line, flat.size(), channels, stride * channels, 1);
    }
  }

  void run(T* y, const T* x, Tile tile) const {
    const int64_t channels = separable_channels();
    const int64_t most = channels ? (kLine / channels - extent()) / g.stride_x + 1 : 0;
    const int64_t room = g.width + g.pad_left - extent();
    const Range whole{divide_up(greater<int64_t>(g.pad_left, 0), g.stride_x),
                      room < 0 ? 0 : room / g.stride_x + 1};
    const auto pool_row = [&](int64_t image, Range rows) {
      const int64_t top = rows.begin * g.stride_y - g.pad_top;
      const Range down = taps_inside(top, g.kernel_height, g.dilation_y, g.height);
      const T* from = x + (image * g.height + top) * g.width * g.channels + down.begin * row_step();
      T* to = y + (image * g.out_height + rows.begin) * g.out_width * g.channels;
      if (!channels) return directly(to, from, top, down.size());
      for (int64_t c = 0; c < g.channels; c += channels)
        separably(to + c, from + c, top, down.size(), lesser(channels, g.channels - c), most,
                  whole);
    };
    for_bands(share(g.batch * g.out_height, tile), g.out_height, 1, pool_row);
  }
};

template <class T, class V, class Combine, class Finisher>
void pool(const PoolArgs& args, const Context& context, Tile tile, V start, Combine combine,
          Finisher finisher) {
  const Pool<T, V, Combine, Finisher> pooling{args.geometry, start, combine, finisher};
  pooling.run(context.at<T>(args.y), context.at<T>(args.x), tile);
}

}  // namespace

NNCLI_KERNEL(max_pool_floats, PoolArgs) {
  const float low = args.low, high = args.high;
  pool<float>(
      args, context, tile, splat(-kInfinity),
      [](Floats a, Floats b) { return a != a ? a : greater(a, b); },
      [=](int64_t, int64_t) { return [=](Floats v) { return clamp(v, low, high); }; });
}

NNCLI_KERNEL(max_pool_bytes, PoolArgs) {
  const Bytes low = splat(uint8_t(args.low)), high = splat(uint8_t(args.high));
  pool<uint8_t>(
      args, context, tile, Bytes{}, [](Bytes a, Bytes b) { return greater(a, b); },
      [=](int64_t, int64_t) { return [=](Bytes v) { return lesser(greater(v, low), high); }; });
}

NNCLI_KERNEL(average_pool, PoolArgs) {
  const float low = args.low, high = args.high;
  const Geometry g = args.geometry;
  const int64_t above = args.counted[0], height = above + g.height + args.counted[1];
  const int64_t beside = args.counted[2], width = beside + g.width + args.counted[3];
  pool<float>(
      args, context, tile, Floats{}, [](Floats a, Floats b) { return a + b; },
      [=](int64_t top, int64_t left) NNCLI_INLINE_LAMBDA {
        const int64_t rows = taps_inside(top + above, g.kernel_height, g.dilation_y, height).size();
        const int64_t columns =
            taps_inside(left + beside, g.kernel_width, g.dilation_x, width).size();
        const float count = rows > 0 && columns > 0 ? rows * columns : 1;
        return [=](Floats v) { return clamp(v / count, low, high); };
      });
}

}  // namespace NNCLI_ISA
