// Convolution by its definition, one output at a time. It runs only where a NaN or an infinity has
// been seen, so it is written to be plain and not to be fast.
#include "plain_conv.h"

namespace NNCLI_ISA {
namespace {

// Returns the input position that a tap reads, or a negative one if there is none.
int64_t source_of(bool transposed, int64_t at, int64_t reach, int64_t stride, int64_t pad) {
  if (!transposed) return at * stride + reach - pad;
  return (at - reach) % stride ? -1 : (at - reach) / stride;
}

float plain_sum(const PlainConv& conv, const Geometry& g, const float* x, int64_t pixel,
                int64_t column) {
  int64_t left = pixel % g.out_width, top = pixel / g.out_width % g.out_height;
  if (conv.transposed) {
    const int64_t position = column / conv.filters;
    top = top * g.stride_y + position / g.stride_x;
    left = left * g.stride_x + position % g.stride_x;
    column %= conv.filters;
  }
  x += pixel / g.out_width / g.out_height * g.height * g.width * g.channels;
  x += column / conv.filters * conv.channels;
  float sum = 0;
  for (int64_t i = 0; i < g.kernel_height; ++i)
    for (int64_t j = 0; j < g.kernel_width; ++j) {
      const int64_t row = source_of(conv.transposed, top, i * g.dilation_y, g.stride_y, g.pad_top);
      const int64_t at = source_of(conv.transposed, left, j * g.dilation_x, g.stride_x, g.pad_left);
      if (row < 0 || row >= g.height || at < 0 || at >= g.width) continue;
      const float* inputs = x + (row * g.width + at) * g.channels;
      const float* weights =
          conv.weights + column * conv.strides[0] + i * conv.strides[1] + j * conv.strides[2];
      for (int64_t c = 0; c < conv.channels; ++c)
        if (sum += inputs[c]* weights[c* conv.strides[3]]; sum != sum) return sum;
    }
  return sum;
}

}  // namespace

void recompute(const PlainConv& conv, const Geometry& g, const Epilogue& epilogue,
               const Context& context, Ref x, Ref y, int64_t columns, int64_t pixel,
               int64_t column) {
  const int64_t at = pixel * columns + column;
  float sum = plain_sum(conv, g, context.at<float>(x), pixel, column) + epilogue.bias[column];
  if (epilogue.has_residual) sum += context.at<float>(epilogue.residual)[at];
  if (epilogue.slopes && sum < 0) sum *= epilogue.slopes[column];
  float* result = context.at<float>(y) + at;
  *result = clamp(splat(sum), epilogue.low, epilogue.high)[0];
  activate(epilogue, result, 1, 1, 1);
}

// A zero weight spoils a sum only by making it NaN, which every epilogue keeps.
NNCLI_KERNEL(recompute_nans, RecomputeArgs) {
  const Geometry& g = args.geometry;
  const Range part = share(g.batch * g.out_height * g.out_width * args.columns, tile, 64);
  const float* y = context.at<float>(args.y);
  Ints found{};
  for_vectors(part.size(), [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    const Floats v = load(y + part.begin + at, n);
    found |= v != v;
  });
  if (!max_of(found ? splat(1.0f) : Floats{})) return;
  for (int64_t at = part.begin; at < part.end; ++at)
    if (y[at] != y[at])
      recompute(args.plain, g, args.epilogue, context, args.x, args.y, args.columns,
                at / args.columns, at % args.columns);
}

}  // namespace NNCLI_ISA
