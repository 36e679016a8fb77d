// Resizes images, and resamples along any one axis.
//
// The plan has computed each output's source indices and weights, so these kernels know nothing of
// coordinate modes. Nearest and bilinear have their own kernels, and `resample` takes any filter.
#include "kernel.h"

namespace NNCLI_ISA {

// Here `channels` counts bytes, so that one kernel serves every dtype.
NNCLI_KERNEL(resize_nearest, ResizeArgs) {
  const Geometry g = args.geometry;
  const int64_t line = g.out_width * g.channels;
  for_bands(share(g.batch * g.out_height, tile), g.out_height, g.out_height,
            [&](int64_t image, Range rows) {
              for (int64_t row = rows.begin; row < rows.end; ++row) {
                uint8_t* y = context.at<uint8_t>(args.y) + (image * g.out_height + row) * line;
                if (row > rows.begin && args.rows[row].first == args.rows[row - 1].first) {
                  copy_bytes(y, y - line, line);
                  continue;
                }
                const uint8_t* x = context.at<uint8_t>(args.x) +
                                   (image * g.height + args.rows[row].first) * g.width * g.channels;
                for (int64_t i = 0; i < g.out_width; ++i)
                  copy_bytes(y + i * g.channels, x + args.columns[i].first * g.channels,
                             g.channels);
              }
            });
}

// Interpolates one row along x. With several channels, it may store a vector past the row's end.
static void stretch(float* to, const float* x, const Tap* taps, int64_t width, int64_t channels) {
  if (channels ==
      1) {  // This is a plane of a channels-first image, where a vector holds one value.
    for (int64_t i = 0; i < width; ++i) {
      const float a = x[taps[i].first], b = x[taps[i].second], weight = taps[i].weight;
      to[i] = kFusedMultiplyAdd ? __builtin_fmaf(b - a, weight, a) : (b - a) * weight + a;
    }
    return;
  }
  for (int64_t i = 0; i < width; ++i) {
    const Tap tap = taps[i];
    for_vectors(channels, [&](int64_t c, int64_t n) NNCLI_INLINE_LAMBDA {
      const Floats a = load(x + tap.first * channels + c, n),
                   b = load(x + tap.second * channels + c, n);
      store(to + i * channels + c, fma(b - a, splat(tap.weight), a));
    });
  }
}

// Interpolates each source row along x once, and blends two such rows into each output row.
NNCLI_KERNEL(resize_linear, ResizeArgs) {
  const Geometry g = args.geometry;
  const int64_t line = g.out_width * g.channels;
  for_bands(share(g.batch * g.out_height, tile), g.out_height, g.out_height,
            [&](int64_t image, Range rows) {
              int64_t buffered[2] = {-1, -1};
              // The two rows of a pair are the same or adjacent, so their parity picks a buffer.
              const auto stretched = [&](int64_t row) {
                float* to = context.scratch_at<float>(row % 2 ? args.odd_row : args.even_row);
                if (buffered[row % 2] == row) return to;
                buffered[row % 2] = row;
                const float* x =
                    context.at<float>(args.x) + (image * g.height + row) * g.width * g.channels;
                stretch(to, x, args.columns, g.out_width, g.channels);
                return to;
              };
              for (int64_t row = rows.begin; row < rows.end; ++row) {
                const Tap tap = args.rows[row];
                const float *above = stretched(tap.first), *below = stretched(tap.second);
                float* y = context.at<float>(args.y) + (image * g.out_height + row) * line;
                for_vectors(line, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
                  const Floats a = load(above + at);
                  store(y + at, fma(load(below + at) - a, splat(tap.weight), a), n);
                });
              }
            });
}

NNCLI_KERNEL(resample, ResampleArgs) {
  const int64_t inner = args.inner;
  for_bands(share(args.outer * args.count, tile), args.count, args.count,
            [&](int64_t outer, Range part) {
              const float* x = context.at<float>(args.x) + outer * args.length * inner;
              for (int64_t position = part.begin; position < part.end; ++position) {
                const Tap *first = args.sources + position * args.taps, *end = first + args.taps;
                float* y = context.at<float>(args.y) + (outer * args.count + position) * inner;
                if (inner == 1) {
                  float sum = 0;
                  for (const Tap* tap = first; tap < end; ++tap) sum += x[tap->first] * tap->weight;
                  *y = sum;
                  continue;
                }
                for_vectors(inner, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
                  Floats sum{};
                  for (const Tap* tap = first; tap < end; ++tap)
                    sum = fma(load(x + tap->first * inner + at, n), splat(tap->weight), sum);
                  store(y + at, sum, n);
                });
              }
            });
}

}  // namespace NNCLI_ISA
