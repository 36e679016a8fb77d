// Computes max and average pooling over channels-last images, with the channels in the lanes.
//
// Each window is cut to the image, so padding is never stored or read.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

// Combines each window's pixels, and stores finish(result, window's top, window's left).
template <class T, class V, class Combine, class Finish>
void pool(const PoolArgs& args, const Context& context, Tile tile, V start, Combine combine,
          Finish finish) {
  const Geometry g = args.geometry;
  const int64_t line = g.width * g.channels, row_step = g.dilation_y * line,
                column_step = g.dilation_x * g.channels;
  const Range rows = share(g.batch * g.out_height, tile);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t image = row / g.out_height, out_y = row % g.out_height,
                  top = out_y * g.stride_y - g.pad_top;
    const Range down = taps_inside(top, g.kernel_height, g.dilation_y, g.height);
    const T* first_row =
        context.at<T>(args.x) + (image * g.height + top) * line + down.begin * row_step;
    T* y = context.at<T>(args.y) + row * g.out_width * g.channels;
    for (int64_t out_x = 0; out_x < g.out_width; ++out_x, y += g.channels) {
      const int64_t left = out_x * g.stride_x - g.pad_left;
      const Range across = taps_inside(left, g.kernel_width, g.dilation_x, g.width);
      const T* corner = first_row + left * g.channels + across.begin * column_step;
      const auto window = [&](int64_t height, int64_t width) NNCLI_INLINE_LAMBDA {
        for_vectors<kBytes / sizeof(T)>(g.channels, [&](int64_t c,
                                                        int64_t count) NNCLI_INLINE_LAMBDA {
          V result = start;
          for (int64_t i = 0; i < height; ++i)
            for (int64_t j = 0; j < width; ++j)
              result = combine(result, load(corner + i * row_step + j * column_step + c, count));
          store(y + c, finish(result, top, left), count);
        });
      };
      // The common sizes are constants, so that their loops unroll.
      if (down.size() == 2 && across.size() == 2)
        window(2, 2);
      else if (down.size() == 3 && across.size() == 3)
        window(3, 3);
      else
        window(down.size(), across.size());
    }
  }
}

}  // namespace

NNCLI_KERNEL(max_pool_floats, PoolArgs) {
  const float low = args.low, high = args.high;
  pool<float>(
      args, context, tile, splat(-kInfinity),
      [](Floats a, Floats b) { return a != a ? a : greater(a, b); },
      [=](Floats v, int64_t, int64_t) { return clamp(v, low, high); });
}

NNCLI_KERNEL(max_pool_bytes, PoolArgs) {
  const Bytes high = splat(uint8_t(args.high));
  pool<uint8_t>(
      args, context, tile, splat(uint8_t(args.low)), [](Bytes a, Bytes b) { return greater(a, b); },
      [=](Bytes v, int64_t, int64_t) { return lesser(v, high); });
}

NNCLI_KERNEL(average_pool, PoolArgs) {
  const float low = args.low, high = args.high;
  const Geometry g = args.geometry;
  const int64_t above = args.counted[0], height = above + g.height + args.counted[1];
  const int64_t beside = args.counted[2], width = beside + g.width + args.counted[3];
  pool<float>(
      args, context, tile, Floats{}, [](Floats a, Floats b) { return a + b; },
      [=](Floats v, int64_t top, int64_t left) NNCLI_INLINE_LAMBDA {
        const int64_t rows = taps_inside(top + above, g.kernel_height, g.dilation_y, height).size();
        const int64_t columns =
            taps_inside(left + beside, g.kernel_width, g.dilation_x, width).size();
        return clamp(v / float(rows > 0 && columns > 0 ? rows * columns : 1), low, high);
      });
}

}  // namespace NNCLI_ISA
