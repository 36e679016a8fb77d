// Winograd's F(6, 3) and F(4, 5) along one axis, at 0, ±1, ±2, ±1/2 and infinity. A longer filter
// is cut into pieces of four taps. Each meets the next patch, so they share the transformed input.
// With a dilation, a patch takes every so many pixels, and there is one for each phase.
#include "plain_conv.h"
#include "gemm.h"

namespace NNCLI_ISA {
namespace {

NNCLI_INLINE Floats mix(Floats a, float x, Floats b, float y, Floats c) {
  return fma(a, splat(x), fma(b, splat(y), c));
}

NNCLI_INLINE void transform_input(Floats (&v)[kLinePoints]) {
  const Floats first = fma(v[2] - v[4], splat(5.25f), v[6] - v[0]);
  const Floats last = fma(v[3] - v[5], splat(5.25f), v[7] - v[1]);
  const Floats even[] = {fma(v[4], splat(-4.25f), v[2] + v[6]),
                         mix(v[2], 0.25f, v[4], -1.25f, v[6]), mix(v[2], 4, v[4], -5, v[6])};
  const Floats odd[] = {fma(v[3], splat(-4.25f), v[1] + v[5]),
                        mix(v[1], 0.5f, v[3], -2.5f, v[5] + v[5]),
                        mix(v[5], 0.5f, v[3], -2.5f, v[1] + v[1])};
  v[0] = first, v[7] = last;
  NNCLI_UNROLL
  for (int i = 0; i < 3; ++i) v[1 + 2 * i] = even[i] + odd[i], v[2 + 2 * i] = even[i] - odd[i];
}

// The outputs replace the first elements.
template <int Side>
NNCLI_INLINE void transform_output(Floats (&v)[kLinePoints]) {
  const Floats pairs[2][3] = {{v[1] + v[2], v[3] + v[4], v[5] + v[6]},
                              {v[1] - v[2], v[3] - v[4], v[5] - v[6]}};
  v[0] += pairs[0][0] + pairs[0][1] + pairs[0][2];
  NNCLI_UNROLL
  for (int i = 1; i < Side; ++i)
    v[i] = mix(pairs[i % 2][1], 1 << i, pairs[i % 2][2], 1.0f / (1 << i), pairs[i % 2][0]);
  v[Side - 1] += v[7];
}

// Brings what the next band needs into the cache, a share at a time, between the GEMMs.
struct Fetcher {
  const float* start;
  int64_t size, done = 0;

  NNCLI_INLINE void fetch(int64_t shares) {
    for (const int64_t end = lesser(done + size / shares + 1, size); done < end; done += 16)
      __builtin_prefetch(start + done, 0, 2);
  }
};

// Calls body(first pixel, index) for each phase of each block.
template <class Body>
NNCLI_INLINE void for_patches(Range blocks, Range phases, int64_t block_pixels, Body body) {
  int64_t index = 0;
  for (int64_t block = blocks.begin; block < blocks.end; ++block)
    for (int64_t phase = phases.begin; phase < phases.end; ++phase)
      body(block * block_pixels + phase, index++);
}

template <bool Edge>
NNCLI_INLINE void read(const Geometry& g, const float* image, int64_t top, float* to,
                       int64_t plane) {
  const int64_t channels = g.channels, step = g.dilation_y, length = g.height;
  for_vectors(channels, [&](int64_t c, int64_t n) NNCLI_INLINE_LAMBDA {
    Floats v[kLinePoints];
    NNCLI_UNROLL
    for (int i = 0; i < kLinePoints; ++i) {
      const int64_t at = top + i * step;
      v[i] = !Edge || (at >= 0 && at < length) ? load(image + at * channels + c, n) : Floats{};
    }
    transform_input(v);
    NNCLI_UNROLL
    for (int i = 0; i < kLinePoints; ++i) store(to + i * plane + c, v[i]);
  });
}

template <int Side>
NNCLI_INLINE void write(const Winograd1dArgs& args, const Context& context, int64_t pixel,
                        int64_t count, const float* from, int64_t plane, Range columns) {
  const Epilogue& epilogue = args.epilogue;
  const int64_t width = args.weights.columns, step = args.geometry.dilation_y;
  float* y = context.at<float>(args.y) + pixel * width;
  const float* residual =
      epilogue.has_residual ? context.at<float>(epilogue.residual) + pixel * width : nullptr;
  const float* slopes = epilogue.slopes;
  const Floats low = splat(epilogue.low), high = splat(epilogue.high);
  Floats check{};  // becomes NaN with the first sum that is not finite
  for_vectors(columns.size(), [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    const int64_t c = columns.begin + at;
    Floats v[kLinePoints];
    NNCLI_UNROLL
    for (int i = 0; i < kLinePoints; ++i) v[i] = load(from + i * plane + at);
    transform_output<Side>(v);
    NNCLI_UNROLL
    for (int i = 0; i < Side; ++i) {
      if (i >= count) break;
      check = fma(v[i], Floats{}, check);
      Floats sum = v[i] + load(epilogue.bias + c);
      if (residual) sum += load(residual + i * step * width + c, n);
      if (slopes) sum = sum < 0.0f ? sum * load(slopes + c) : sum;
      store(y + i * step * width + c, clamp(sum, low, high), n);
    }
  });
  activate(epilogue, y + columns.begin, count, columns.size(), step * width);
  if (!any_of(check != check)) return;
  for (int64_t i = 0; i < count; ++i)
    for (int64_t c = columns.begin; c < columns.end; ++c)
      NNCLI_BASE::recompute(args.plain, args.geometry, epilogue, context, args.x, args.y, width,
                            pixel + i * step, c);
}

template <int Side>
void convolve(const Winograd1dArgs& args, const Context& context, Tile tile) {
  const Geometry& g = args.geometry;
  const int64_t step = g.dilation_y, pieces = args.pieces, parts = args.column_parts;
  const WinogradScratch& scratch = args.scratch;
  const int64_t row_stride = scratch.row_bytes / sizeof(float),
                width = args.weights.vectors * kLanes;
  const int64_t in_plane = scratch.input_plane_bytes / sizeof(float);
  const int64_t out_plane = scratch.output_plane_bytes / sizeof(float);
  int64_t* runs = context.scratch_at<int64_t>(args.runs);
  float* inputs = context.scratch_at<float>(scratch.inputs);
  float* outputs = context.scratch_at<float>(scratch.outputs);
  if (!args.has_last)
    std::memset(outputs + (kLinePoints - 1) * out_plane, 0, out_plane * sizeof(float));
  const Epilogue plain = plain_epilogue();
  const Range panels = share(panel_count(args.weights), {tile.index % parts, parts});
  const int64_t sets = divide_up(step, args.phases), length = divide_up(g.out_height, Side * step);
  const Range all = share(g.batch * sets * length, {tile.index / parts, tile.count / parts});
  for_bands(all, length, args.blocks, [&](int64_t line, Range blocks) {
    const int64_t item = line / sets;
    const Range phases = share(step, {line % sets, sets});
    const int64_t count = blocks.size() * phases.size();
    const float* image = context.at<float>(args.x) + item * g.height * g.channels;
    for_patches({blocks.begin, blocks.end + pieces - 1}, phases, Side * step,
                [&](int64_t first, int64_t i) {
                  const int64_t top = first - g.pad_top;
                  if (top >= 0 && top + (kLinePoints - 1) * step < g.height)
                    read<false>(g, image, top, inputs + i * row_stride, in_plane);
                  else
                    read<true>(g, image, top, inputs + i * row_stride, in_plane);
                });
    for (int64_t i = 0; i < pieces; ++i) runs[i] = i * phases.size() * row_stride * sizeof(float);
    const int64_t next = blocks.end * Side * step, ahead = sets > 1 ? 0 : count * Side;
    const int64_t y_at = (item * g.out_height + next) * args.weights.columns;
    Fetcher fetchers[] = {
        {image + (next + (kLinePoints - Side + kPieceTaps * (pieces - 1)) * step - g.pad_top) *
                     g.channels,
         ahead * g.channels},
        {context.at<float>(args.y) + y_at, parts > 1 ? 0 : ahead * args.weights.columns},
        {context.at<float>(args.epilogue.residual) + args.epilogue.has_residual * y_at,
         parts > 1 ? 0 : args.epilogue.has_residual * ahead * args.weights.columns}};
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const Range columns{panel * width, lesser((panel + 1) * width, args.weights.columns)};
      const int64_t vectors = divide_up(columns.size(), kLanes);
      const float* weights =
          static_cast<const float*>(args.weights.data) + panel * args.panel_rows * width;
      for (int point = 0; point < kLinePoints - !args.has_last; ++point) {
        for (Fetcher& fetcher : fetchers) fetcher.fetch(panels.size() * (kLinePoints - 1));
        const int64_t skipped = point == kLinePoints - 1 ? pieces - 1 : 0;
        const Rows rows{
            inputs + point * in_plane, count,     count, row_stride * 4, 0, runs + skipped,
            pieces - skipped,          g.channels};
        const Panels one_panel{weights, vectors * kLanes, vectors, 1};
        weights += pieces * g.channels * vectors * kLanes;
        multiply_float32(rows, one_panel, {0, 1}, plain, {outputs + point * out_plane, width},
                         weights);
      }
      for_patches(blocks, phases, Side * step, [&](int64_t first, int64_t i) {
        const int64_t left = g.out_height - first;
        if (left > 0)
          write<Side>(args, context, item * g.out_height + first,
                      left > Side * step ? Side : divide_up(left, step), outputs + i * width,
                      out_plane, columns);
      });
    }
  });
}

}  // namespace

NNCLI_KERNEL(winograd_1d_float32, Winograd1dArgs) {
  (args.side == 4 ? convolve<4> : convolve<6>)(args, context, tile);
}

}  // namespace NNCLI_ISA
