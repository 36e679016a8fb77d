// The second half of a transposed convolution whose GEMM has given each input pixel's contribution
// to every tap: these are added where they overlap. Each output row gathers its own, so that
// threads never share one.
#include "kernel.h"

namespace NNCLI_ISA {

// Adds `count` pixels to as many others. The strides are in floats.
static void add_pixels(float* to, int64_t to_stride, const float* from, int64_t from_stride,
                       int64_t count, int64_t channels) {
  if (channels < 4) {  // Partial vectors that overlap would wait for each other's stores.
    for (int64_t c = 0; c < channels; ++c)
      for (int64_t i = 0; i < count; ++i) to[i * to_stride + c] += from[i * from_stride + c];
    return;
  }
  for_vectors(channels, [=](int64_t c, int64_t n) NNCLI_INLINE_LAMBDA {
    for (int64_t i = 0; i < count; ++i) {
      float* sum = to + i * to_stride + c;
      store(sum, load(sum, n) + load(from + i * from_stride + c, n), n);
    }
  });
}

NNCLI_KERNEL(col2im, Col2imArgs) {
  const Geometry g = args.geometry;
  const Epilogue& epilogue = args.epilogue;
  const int64_t line = g.out_width * g.channels;
  const int64_t cell = g.kernel_height * g.kernel_width * g.channels;
  for (auto [row, end] = share(g.batch * g.out_height, tile); row < end; ++row) {
    float* y = context.at<float>(args.y) + row * line;
    std::memset(y, 0, line * sizeof(float));
    for (int64_t tap_y = 0; tap_y < g.kernel_height; ++tap_y) {
      const int64_t reach = row % g.out_height + g.pad_top - tap_y * g.dilation_y;
      if (reach < 0 || reach % g.stride_y || reach / g.stride_y >= g.height) continue;
      const int64_t source = row / g.out_height * g.height + reach / g.stride_y;
      const float* cells = context.at<float>(args.cells) + source * g.width * cell;
      for (int64_t tap_x = 0; tap_x < g.kernel_width; ++tap_x) {
        const int64_t start = tap_x * g.dilation_x - g.pad_left;
        const Range inside = taps_inside(start, g.width, g.stride_x, g.out_width);
        if (inside.size() <= 0) continue;
        add_pixels(y + (start + inside.begin * g.stride_x) * g.channels, g.stride_x * g.channels,
                   cells + inside.begin * cell + (tap_y * g.kernel_width + tap_x) * g.channels,
                   cell, inside.size(), g.channels);
      }
    }
    add_pixels(y, g.channels, epilogue.bias, 0, g.out_width, g.channels);
    for_vectors(line, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
      store(y + at, clamp(load(y + at, n), epilogue.low, epilogue.high), n);
    });
    activate(epilogue, y, 1, line, line);
  }
}

}  // namespace NNCLI_ISA
