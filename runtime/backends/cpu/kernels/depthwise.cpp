// Float depthwise convolution. A strip of adjacent outputs shares its loads. The weights are
// [tap][channel], with the channels padded to whole vectors.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

// Adjacent output rows read the same inputs and weights, which this many find in the L1 cache.
constexpr int64_t kMostRows = 8;

// Small Arm cores issue in order, so there a load must come well before its first use.
#ifdef __aarch64__
constexpr int kLoadsAhead = 2;
#else
constexpr int kLoadsAhead = 0;
#endif

// A line is one output row, or with dilation every n-th pixel of it, which makes the taps adjacent
// again.
struct Line {
  const float* x;  // at the first row of taps, and the column of the first output's first tap
  const float* weights;
  float* y;
  int64_t tap_rows;
};

struct Lines {
  const DepthwiseArgs& args;
  int64_t count, x_row_stride, pixel_stride;
  Range inside;  // the columns of x that are not padding
  Line each[kMostRows];
};

// `Taps` and `Stride` are 0 for a window of any shape, whose outputs share nothing.
template <int Taps, int Stride, int Width, bool Edge>
void strip(const Lines& lines, int64_t start, int64_t count) {
  const Geometry& g = lines.args.geometry;
  const Epilogue& epilogue = lines.args.epilogue;
  const int64_t padded = round_up(g.channels, kLanes), step = lines.pixel_stride;
  const int64_t column = start * (Stride ? Stride : g.stride_x);
  const int64_t low = lines.inside.begin - column, high = lines.inside.end - column;
  const Floats floor = splat(epilogue.low), ceiling = splat(epilogue.high);
  constexpr int kColumns = (Width - 1) * Stride + Taps, kAhead = Edge ? 0 : kLoadsAhead;
  int64_t offsets[kColumns + 1];
  _Pragma("GCC unroll 32")
  for (int at = 0; kAhead && at < kColumns; ++at) {
    offsets[at] = at * step * sizeof(float);
    asm("" : "+r"(offsets[at]));  // or the compiler adds them up again for each row
  }
  const auto compute = [&](const Line& line, int64_t c, int64_t lanes) NNCLI_INLINE_LAMBDA {
    Floats acc[Width];
    NNCLI_UNROLL
    for (int i = 0; i < Width; ++i) acc[i] = load(epilogue.bias + c);
    const float* x = line.x + column * step + c;
    const float* weights = line.weights + c;
    for (int64_t row = 0; row < line.tap_rows; ++row, x += lines.x_row_stride) {
      if constexpr (Taps) {
        Floats w[Taps];
        NNCLI_UNROLL
        for (int k = 0; k < Taps; ++k, weights += padded) w[k] = load(weights);
        Floats values[kColumns];
        const float* from = x;
        _Pragma("GCC unroll 32")
        for (int next = 0; next < kColumns + kAhead; ++next, from += step) {
          if (!kAhead) {
            asm("" : "+r"(from));  // or the compiler keeps a pointer for each column, on the stack
            if (Edge && (next < low || next >= high)) continue;
            values[next] = load(from, lanes);
            NNCLI_IN_REGISTER(values[next]);
          } else if (next < kColumns) {
            const char* address = reinterpret_cast<const char*>(x) + offsets[next];
            values[next] = load(reinterpret_cast<const float*>(address), lanes);
          }
          const int at = next - kAhead;
          NNCLI_UNROLL
          for (int k = 0; k < Taps; ++k) {
            if (at < k || (at - k) % Stride || (at - k) / Stride >= Width) continue;
            Floats& output = acc[(at - k) / Stride];
            output = fma(values[at], w[k], output);
            if (kAhead) NNCLI_IN_REGISTER(output);  // or GCC moves it between registers
          }
        }
      } else {
        for (int64_t k = 0; k < g.kernel_width; ++k, weights += padded) {
          const Floats w = load(weights);
          NNCLI_UNROLL
          for (int i = 0; i < Width; ++i) {
            const int64_t at = i * g.stride_x + k * g.dilation_x;
            if (!Edge || (at >= low && at < high))
              acc[i] = fma(load(x + at * step, lanes), w, acc[i]);
          }
        }
      }
    }
    float* y = line.y + start * step + c;
    NNCLI_UNROLL
    for (int i = 0; i < Width; ++i, y += step)
      if (!Edge || i < count) store(y, clamp(acc[i], floor, ceiling), lanes);
  };
  if (lines.count == 1) {  // the same result, but a loop over one line costs a 3x3 up to a tenth
    const Line line = lines.each[0];
    return for_vectors(
        g.channels, [&](int64_t c, int64_t lanes) NNCLI_INLINE_LAMBDA { compute(line, c, lanes); });
  }
  for_vectors(g.channels, [&](int64_t c, int64_t lanes) NNCLI_INLINE_LAMBDA {
    for (int64_t i = 0; i < lines.count; ++i) compute(lines.each[i], c, lanes);
  });
}

template <int Taps, int Stride>
void strips(const Lines& lines, int64_t outputs) {
  constexpr int kWidth = 8;
  const Geometry& g = lines.args.geometry;
  const int64_t span = Taps ? Taps : (g.kernel_width - 1) * g.dilation_x + 1;
  for (int64_t start = 0; start < outputs; start += kWidth) {
    const int64_t count = outputs - start, column = start * g.stride_x;
    const bool inside = column >= lines.inside.begin &&
                        column + (kWidth - 1) * g.stride_x + span <= lines.inside.end;
    if (count >= kWidth && inside)
      strip<Taps, Stride, kWidth, false>(lines, start, count);
    else if (count > kWidth / 2)
      strip<Taps, Stride, kWidth, true>(lines, start, count);
    else
      strip<Taps, Stride, kWidth / 2, true>(lines, start, count);
  }
}

using Strips = void (*)(const Lines&, int64_t);

Strips shared_strips(const Geometry& g) {
  if (g.stride_x == 1) {
    if (g.kernel_width == 3) return strips<3, 1>;
    if (g.kernel_width == 5) return strips<5, 1>;
    if (g.kernel_width == 7) return strips<7, 1>;
  } else if (g.stride_x == 2 && g.dilation_x == 1) {
    if (g.kernel_width == 3) return strips<3, 2>;
    if (g.kernel_width == 5) return strips<5, 2>;
    if (g.kernel_width == 7) return strips<7, 2>;
  }
  return nullptr;
}

}  // namespace

void depthwise_rows(const DepthwiseArgs& args, const float* image, Range rows, float* y, char*) {
  const Geometry& g = args.geometry;
  const Strips shared = shared_strips(g);
  const int64_t phases = shared ? g.dilation_x : 1, row_size = g.width * g.channels;
  const int64_t out_size = g.out_width * g.channels;
  const int64_t tap_row_size = g.kernel_width * round_up(g.channels, kLanes);
  // Rows that share little are better read one after another, which the processor foresees.
  const int64_t most = g.dilation_y == 1 && g.kernel_height > 3 * g.stride_y ? kMostRows : 1;
  const int64_t together = divide_up(rows.size(), divide_up(rows.size(), most));
  for (int64_t first = rows.begin; first < rows.end; first += together, y += together * out_size) {
    const int64_t count = lesser(together, rows.end - first);
    for (int64_t phase = 0; phase < lesser(phases, g.out_width); ++phase) {
      const int64_t left = phase - g.pad_left;
      Lines lines{args,
                  count,
                  g.dilation_y * row_size,
                  phases * g.channels,
                  taps_inside(left, INT64_MAX, phases, g.width),
                  {}};
      for (int64_t i = 0; i < count; ++i) {
        const int64_t top = (first + i) * g.stride_y - g.pad_top;
        const Range taps = taps_inside(top, g.kernel_height, g.dilation_y, g.height);
        lines.each[i] = {image + (top + taps.begin * g.dilation_y) * row_size + left * g.channels,
                         static_cast<const float*>(args.weights) + taps.begin * tap_row_size,
                         y + i * out_size + phase * g.channels, taps.size()};
      }
      (shared ? shared : strips<0, 0>)(lines, phases == 1 ? g.out_width
                                                          : divide_up(g.out_width - phase, phases));
    }
    activate(args.epilogue, y, 1, count * out_size, 0);
  }
}

}  // namespace NNCLI_ISA
