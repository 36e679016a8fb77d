// Reads a channels-last image at computed positions: GridSample, RoiAlign, MaxRoiPool, and the
// indices of a max pool.
//
// Each kernel finds the source pixels of an output once, and then vectorizes over the channels.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

struct Source {
  int64_t offset;
  float weight;
};

// Sets y to the weighted sum of the source pixels.
NNCLI_INLINE void mix(float* y, const float* x, const Source* sources, int count,
                      int64_t channels) {
  if (channels < 4) {
    for (int64_t c = 0; c < channels; ++c) {
      float sum = 0;
      for (int i = 0; i < count; ++i) sum += x[sources[i].offset + c] * sources[i].weight;
      y[c] = sum;
    }
    return;
  }
  for_vectors(channels, [&](int64_t c, int64_t n) NNCLI_INLINE_LAMBDA {
    Floats sum{};
    for (int i = 0; i < count; ++i)
      sum = fma(load(x + sources[i].offset + c, n), splat(sources[i].weight), sum);
    store(y + c, sum, n);
  });
}

// Reflects or clamps a coordinate into the image. With zero padding it stays as it is.
NNCLI_INLINE float apply_padding(const GridArgs& args, float at, int64_t size) {
  if (args.padding == GridPadding::REFLECTION) {
    const float margin = args.align_corners ? 0 : 0.5f,
                width = greater(size - 1 + 2 * margin, 1.0f);
    const float rest = __builtin_fmodf(at + margin, 2 * width);
    at = width - __builtin_fabsf((rest < 0 ? rest + 2 * width : rest) - width) - margin;
  }
  return args.padding == GridPadding::ZEROS ? at : lesser<float>(size - 1, greater(0.0f, at));
}

NNCLI_INLINE float cubic_weight(float distance) {
  constexpr float a = -0.75f;
  return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                       : a * (((distance - 5) * distance + 8) * distance - 4);
}

// Converts a grid coordinate, which spans the image from -1 to 1, to one in pixels.
template <class T>
NNCLI_INLINE T unnormalize(const GridArgs& args, int axis, T position) {
  const T unit = (position + 1) / 2;
  return args.align_corners ? unit * float(args.sizes[axis] - 1)
                            : unit * float(args.sizes[axis]) - 0.5f;
}

// This is the fast path for a vector of positions: bilinear, with all four pixels in the image.
struct Corners {
  Ints is_inside{}, row, column;
  Floats weights[4];

  NNCLI_INLINE void find(const GridArgs& args, const float* grid, int64_t count) {
    Floats down{}, across{};
    for (int i = 0; i < count; ++i) across[i] = grid[2 * i], down[i] = grid[2 * i + 1];
    down = unnormalize(args, 0, down), across = unnormalize(args, 1, across);
    const auto last = [&](int axis) {
      return float(lesser<int64_t>(args.sizes[axis] - 1, 1 << 24));
    };
    is_inside = (down >= 0) & (across >= 0) & (down < last(0)) & (across < last(1));
    row = __builtin_convertvector(is_inside ? down : 0, Ints);
    column = __builtin_convertvector(is_inside ? across : 0, Ints);
    const Floats low = down - to_floats(row), right = across - to_floats(column);
    weights[0] = (1 - low) * (1 - right), weights[1] = (1 - low) * right;
    weights[2] = low * (1 - right), weights[3] = low * right;
  }

  NNCLI_INLINE void sample(const GridArgs& args, const float* image, int lane, float* y) const {
    const int64_t line = args.strides[1], pixel = args.strides[2];
    const float* x = image + row[lane] * line + column[lane] * pixel;
    const float a = weights[0][lane], b = weights[1][lane], c = weights[2][lane],
                d = weights[3][lane];
    for_vectors(args.channels, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
      const auto part = [&](int64_t offset) { return load(x + offset + at, n); };
      store(y + at,
            fma(part(0), splat(a), part(pixel) * b) +
                fma(part(line), splat(c), part(line + pixel) * d),
            n);
    });
  }
};

// Lists the taps along one axis, and returns their number. Those outside the image are left out.
template <int Taps>
NNCLI_INLINE int grid_sources(const GridArgs& args, int axis, float position, Source* sources) {
  const int64_t size = args.sizes[axis];
  float at = unnormalize(args, axis, position);
  if (Taps < 4) at = apply_padding(args, at, size);
  const float first = Taps == 1 ? __builtin_rintf(at) : __builtin_floorf(at) - (Taps == 4);
  int count = 0;
  for (int tap = 0; tap < Taps; ++tap) {
    const float distance = __builtin_fabsf(first + tap - at);
    const float pixel = Taps == 4 ? apply_padding(args, first + tap, size) : first + tap;
    if (pixel >= 0 && pixel < 0x1p62f && int64_t(pixel) < size) {
      const float weight = Taps == 1 ? 1 : Taps == 2 ? 1 - distance : cubic_weight(distance);
      sources[count++] = {int64_t(pixel) * args.strides[axis + 1], weight};
    }
  }
  return count;
}

template <int Taps>
void sample_grid(const GridArgs& args, const Context& context, Tile tile) {
  const Range all = share(args.batch * args.positions, tile);
  for_bands(all, args.positions, args.positions, [&](int64_t item, Range part) {
    const float* image = context.at<float>(args.x) + item * args.strides[0];
    Corners corners;
    for (int64_t at = item * args.positions + part.begin, left = part.size(); left--; ++at) {
      const float* position = context.at<float>(args.grid) + (at + 1) * args.rank;
      float* y = context.at<float>(args.y) + at * args.channels;
      const int lane = (part.size() - 1 - left) % kLanes;
      if (Taps == 2 && args.rank == 2 && !lane)
        corners.find(args, position - 2, lesser<int64_t>(left + 1, kLanes));
      if (corners.is_inside[lane]) {
        corners.sample(args, image, lane, y);
        continue;
      }
      Source sources[Taps * Taps * Taps], along[Taps];
      int count = grid_sources<Taps>(args, 0, *--position, sources);
      for (int axis = 1; axis < args.rank; ++axis) {
        const int taps = grid_sources<Taps>(args, axis, *--position, along);
        for (int i = count; i--;) {
          const Source before = sources[i];
          for (int j = 0; j < taps; ++j)
            sources[i * taps + j] = {before.offset + along[j].offset,
                                     before.weight * along[j].weight};
        }
        count *= taps;
      }
      mix(y, image, sources, count, args.channels);
    }
  });
}

// Calls body(region, image, row of bins, y) for a tile's share, and fails the run if that returns
// false.
template <class Body>
NNCLI_INLINE void for_bin_rows(const RegionArgs& args, const Context& context, Tile tile,
                               Body body) {
  const auto [batch, height, width, channels] = args.image;
  for (auto [row, end] = share(args.count * args.bins[0], tile); row < end; ++row) {
    const int64_t region = row / args.bins[0], item = context.at<int64_t>(args.batches)[region];
    const float* image = context.at<float>(args.x) + item * height * width * channels;
    if (!body(context.at<float>(args.regions) + 4 * region, image, row % args.bins[0],
              context.at<float>(args.y) + row * args.bins[1] * channels))
      return context.fail();
  }
}

// This gives the positions of RoiAlign's samples along one axis of a region.
struct SampleAxis {
  double start, bin, count;
  int64_t size, stride;

  SampleAxis(const RegionArgs& args, const float* region, int axis)
      : size(args.image[1 + axis]), stride(axis ? args.image[3] : args.image[2] * args.image[3]) {
    const float shift = args.half_pixel ? 0.5f : 0;
    start = region[1 - axis] * args.scale - shift;
    const double length = double(region[3 - axis] * args.scale - shift) - start;
    bin = (args.half_pixel ? length : greater(1.0, length)) / args.bins[axis];
    count = args.samples ? args.samples : greater(0.0, __builtin_ceil(bin));
  }

  NNCLI_INLINE void neighbours(int64_t index, int64_t sample, Source (&sources)[2]) const {
    const double position = start + (index + (sample + 0.5) / count) * bin;
    const double is_near = position >= -1 && position <= size,
                 at = lesser<double>(size - 1, greater(0.0, position));
    const int64_t low = at;
    sources[0] = {low * stride, float((1 + low - at) * is_near)};
    sources[1] = {lesser(low + 1, size - 1) * stride, float((at - low) * is_near)};
  }
};

}  // namespace

NNCLI_KERNEL(grid_sample, GridArgs) {
  (args.taps == 1   ? sample_grid<1>
   : args.taps == 2 ? sample_grid<2>
                    : sample_grid<4>)(args, context, tile);
}

NNCLI_KERNEL(roi_align, RegionArgs) {
  const int64_t channels = args.image[3];
  for_bin_rows(
      args, context, tile, [&](const float* region, const float* image, int64_t row, float* y) {
        const SampleAxis down(args, region, 0), across(args, region, 1);
        const double samples = down.count * across.count, extent = down.bin + across.bin;
        if (!(greater(samples, down.count + across.count) <= 0x1p24) || extent - extent != 0)
          return false;
        const float share = 1 / samples;
        for (int64_t column = 0; column < args.bins[1]; ++column, y += channels) {
          const Floats start = splat(args.largest && samples ? -kInfinity : 0);
          for_vectors(channels, [&](int64_t c, int64_t n) { store(y + c, start, n); });
          for (int64_t i = 0; i < down.count; ++i)
            for (int64_t j = 0; j < across.count; ++j) {
              Source rows[2], columns[2];
              down.neighbours(row, i, rows), across.neighbours(column, j, columns);
              for_vectors(channels, [&](int64_t c, int64_t n) NNCLI_INLINE_LAMBDA {
                Floats result = load(y + c, n);
                NNCLI_UNROLL
                for (int k = 0; k < 4; ++k) {
                  const Floats part =
                      load(image + rows[k / 2].offset + columns[k % 2].offset + c, n) *
                      (rows[k / 2].weight * columns[k % 2].weight);
                  result = !args.largest      ? fma(part, splat(share), result)
                           : result != result ? result
                                              : greater(result, part);
                }
                store(y + c, result, n);
              });
            }
        }
        return true;
      });
}

NNCLI_KERNEL(roi_max_pool, RegionArgs) {
  const int64_t width = args.image[2], channels = args.image[3];
  for_bin_rows(
      args, context, tile, [&](const float* region, const float* image, int64_t row, float* y) {
        float corners[4];
        for (int i = 0; i < 4; ++i) {
          corners[i] =
              __builtin_truncf(region[i] * args.scale + __builtin_copysignf(0.5f, region[i]));
          if (!(__builtin_fabsf(corners[i]) < 0x1p40f)) return false;
        }
        const auto pixels = [&](int axis, int64_t bin) {
          const float first = corners[1 - axis];
          const float size = greater(corners[3 - axis] - first + 1, 1.0f) / args.bins[axis];
          return Range{
              greater<int64_t>(__builtin_floorf(bin * size) + first, 0),
              lesser<int64_t>(__builtin_ceilf((bin + 1) * size) + first, args.image[1 + axis])};
        };
        for (int64_t column = 0; column < args.bins[1]; ++column, y += channels) {
          const Range down = pixels(0, row), across = pixels(1, column);
          for_vectors(channels, [&](int64_t c, int64_t n) {
            Floats best = splat(down.size() > 0 && across.size() > 0 ? -kInfinity : 0);
            for (int64_t i = down.begin; i < down.end; ++i)
              for (int64_t j = across.begin; j < across.end; ++j)
                best = best != best
                           ? best
                           : greater(best, load(image + (i * width + j) * channels + c, n));
            store(y + c, best, n);
          });
        }
        return true;
      });
}

// Writes each window's argmax, as a flat index into the input laid out channels-first. A window of
// nothing but padding gets -1.
NNCLI_KERNEL(pool_indices, PoolIndicesArgs) {
  const int64_t *sizes = args.sizes, *outputs = args.positions, channels = args.channels;
  const int64_t plane = sizes[0] * sizes[1] * sizes[2];
  float* best = reinterpret_cast<float*>(context.scratch);
  for (auto [at, end] = share(args.batch * outputs[0] * outputs[1] * outputs[2], tile); at < end;
       ++at) {
    int64_t item = at, starts[3], *y = context.at<int64_t>(args.y) + at * channels;
    Range taps[3];
    for (int axis = 3; axis--; item /= outputs[axis]) {
      starts[axis] = item % outputs[axis] * args.strides[axis] - args.pads[axis];
      taps[axis] = taps_inside(starts[axis], args.kernel[axis], args.dilations[axis], sizes[axis]);
    }
    for (int64_t c = 0; c < channels; ++c) y[c] = -1;
    for (int64_t i = taps[0].begin; i < taps[0].end; ++i)
      for (int64_t j = taps[1].begin; j < taps[1].end; ++j)
        for (int64_t k = taps[2].begin; k < taps[2].end; ++k) {
          const int64_t d = starts[0] + i * args.dilations[0],
                        h = starts[1] + j * args.dilations[1],
                        w = starts[2] + k * args.dilations[2],
                        pixel = (d * sizes[1] + h) * sizes[2] + w;
          const int64_t index = args.column_major ? (w * sizes[1] + h) * sizes[0] + d : pixel;
          const float* x = context.at<float>(args.x) + (item * plane + pixel) * channels;
          for (int64_t c = 0; c < channels; ++c) {
            const bool better = y[c] < 0 || x[c] > best[c];
            best[c] = better ? x[c] : best[c];
            y[c] = better ? (item * channels + c) * plane + index : y[c];
          }
        }
  }
}

}  // namespace NNCLI_ISA
