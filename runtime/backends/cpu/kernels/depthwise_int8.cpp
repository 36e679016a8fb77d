// Int8 depthwise convolution. Four taps are interleaved so that one dot product sums them.
//
// Rows are staged with their padding, and their columns dealt into one phase for each step of the
// stride. Every tap of an output row is then a plain run of bytes, whatever the channel count.
// For each vector of such a run, until the channels line up again, the weights hold a Header and
// four WeightQuads for each quad of taps, all in the order of `interleave`. A 3x3 window has a
// quad for each of its rows; other windows fill their quads in row-major order.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

struct Header {
  Ints bias[4];
  Floats scales[4], large_bias[4];
};

// Returns where a tap reads in the staged rows, from the start of an output row's window.
NNCLI_INLINE int64_t tap_offset(const DepthwiseStaging& staging, const Geometry& g, int64_t y,
                                int64_t x) {
  const int64_t column = x * g.dilation_x;
  return y * g.dilation_y * staging.row_bytes + column % g.stride_x * staging.phase_bytes +
         column / g.stride_x * g.channels;
}

void stage(const DepthwiseArgs& args, const DepthwiseStaging& staging, const uint8_t* image,
           Range rows, uint8_t* to) {
  const Geometry g = args.geometry;
  const int64_t top = rows.begin * g.stride_y - g.pad_top, channels = g.channels;
  const int64_t count = (rows.size() - 1) * g.stride_y + (g.kernel_height - 1) * g.dilation_y + 1;
  const uint8_t blank = args.input_zero_point;
  for (int64_t phase = 0; phase < g.stride_x; ++phase) {
    Range inside = taps_inside(phase - g.pad_left, staging.phase_width, g.stride_x, g.width);
    if (inside.size() < 0) inside = {0, 0};
    const int64_t first = inside.begin * g.stride_x + phase - g.pad_left;
    for (int64_t row = 0; row < count; ++row) {
      uint8_t* line = to + row * staging.row_bytes + phase * staging.phase_bytes;
      if (top + row < 0 || top + row >= g.height) {
        fill_bytes(line, blank, staging.phase_bytes);
        continue;
      }
      const uint8_t* from = image + ((top + row) * g.width + first) * channels;
      uint8_t* middle = line + inside.begin * channels;
      fill_bytes(line, blank, inside.begin * channels);
      if (g.stride_x == 1) {
        copy_bytes(middle, from, inside.size() * channels);
      } else {
        for (int64_t x = 0; x < inside.size(); ++x)
          copy_bytes(middle + x * channels, from + x * g.stride_x * channels, channels);
      }
      fill_bytes(line + inside.end * channels, blank,
                 (staging.phase_width - inside.end) * channels);
    }
  }
}

// A column is one vector of every output row in a band.
struct Column {
  const uint8_t* x;
  const Header* header;
  uint8_t* y;
  int64_t size;
};

struct Band {
  const int64_t* taps;
  int64_t quads, rows, x_stride, y_stride;
  QuantizedRange quantized;
  const WeightQuads* offsets;
};

NNCLI_INLINE void finish(const Ints (&acc)[4], const Header& header, const Quantizer& encoder,
                         uint8_t* y, int64_t size) {
  Ints values[4];
  NNCLI_UNROLL
  for (int j = 0; j < 4; ++j)
    values[j] = encoder.round(fma(to_floats(acc[j]), header.scales[j], header.large_bias[j]));
  store(y, encoder.pack_interleaved(values), size);
}

template <bool Offset>
void any_window(const Band band, Column column) {
  const Quantizer encoder(band.quantized);
  const Header& header = *column.header;
  for (int64_t row = 0; row < band.rows;
       ++row, column.x += band.x_stride, column.y += band.y_stride) {
    Ints acc[4] = {header.bias[0], header.bias[1], header.bias[2], header.bias[3]};
    const auto* weights = reinterpret_cast<const WeightQuads*>(&header + 1);
    for (int64_t quad = 0; quad < band.quads; ++quad, weights += 4) {
      const int64_t* at = band.taps + 4 * quad;
      Ints x[4];
      interleave(load(column.x + at[0]), load(column.x + at[1]), load(column.x + at[2]),
                 load(column.x + at[3]), x);
      NNCLI_UNROLL
      for (int j = 0; j < 4; ++j) {
        acc[j] = dot(acc[j], as_quads(x[j]), weights[j]);
        if (Offset) acc[j] = dot(acc[j], as_quads(x[j]), band.offsets[quad]);
      }
    }
    finish(acc, header, encoder, column.y, column.size);
  }
}

// Walks down the column, so that each input row is interleaved once for all outputs that use it.
template <int Stride, bool Offset>
void three_by_three(const Band band, Column column) {
  const Quantizer encoder(band.quantized);
  const Header& header = *column.header;
  const auto* weights = reinterpret_cast<const WeightQuads*>(&header + 1);
  const int64_t second = band.taps[1], third = band.taps[2], step = band.x_stride / Stride;
  const WeightQuads offset = Offset ? band.offsets[0] : WeightQuads{};
  const uint8_t* x = column.x;
  Ints quads[4], corrections[4];
  const auto next_row = [&]() NNCLI_INLINE_LAMBDA {
    const Bytes last = load(x + third);
    interleave(load(x), load(x + second), last, last, quads);
    x += step;
    NNCLI_UNROLL
    for (int j = 0; j < 4; ++j)
      if (Offset) corrections[j] = dot(Ints{}, as_quads(quads[j]), offset);
  };
  const auto add = [&](Ints(&to)[4], const Ints(&from)[4], int tap_row) NNCLI_INLINE_LAMBDA {
    NNCLI_UNROLL
    for (int j = 0; j < 4; ++j)
      to[j] = dot(Offset ? from[j] + corrections[j] : from[j], as_quads(quads[j]),
                  weights[4 * tap_row + j]);
  };
  Ints one_row[4], two_rows[4], acc[4];
  next_row();
  add(one_row, header.bias, 0);
  if (Stride == 1) {
    next_row();
    add(two_rows, one_row, 1);
    add(one_row, header.bias, 0);
  }
  for (int64_t row = 0; row < band.rows; ++row, column.y += band.y_stride) {
    if (Stride == 2) {
      next_row();
      add(two_rows, one_row, 1);
    }
    next_row();
    add(acc, two_rows, 2);
    if (Stride == 1) add(two_rows, one_row, 1);
    add(one_row, header.bias, 0);
    finish(acc, header, encoder, column.y, column.size);
  }
}

template <bool Offset>
auto column_function(const Geometry& g) {
  const bool rolls =
      g.kernel_height == 3 && g.kernel_width == 3 && g.dilation_y == 1 && g.stride_y <= 2;
  return !rolls            ? any_window<Offset>
         : g.stride_y == 1 ? three_by_three<1, Offset>
                           : three_by_three<2, Offset>;
}

}  // namespace

void depthwise_rows(const DepthwiseArgs& args, const uint8_t* image, Range rows, uint8_t* y,
                    char* scratch) {
  const Geometry& g = args.geometry;
  const DepthwiseStaging staging = args.staging;
  const int64_t quads = args.quads;
  auto* taps = reinterpret_cast<int64_t*>(scratch + staging.taps);
  auto* staged = reinterpret_cast<uint8_t*>(scratch + staging.rows);
  for (int64_t i = 0; i < 4 * quads; ++i) taps[i] = 0;
  for (int64_t tap_y = 0; tap_y < g.kernel_height; ++tap_y)
    for (int64_t tap_x = 0; tap_x < g.kernel_width; ++tap_x)
      taps[tap_y * args.tap_row_stride + tap_x] = tap_offset(staging, g, tap_y, tap_x);
  stage(args, staging, image, rows, staged);

  const int64_t size = g.out_width * g.channels;
  const Band band{taps,
                  quads,
                  rows.size(),
                  g.stride_y * staging.row_bytes,
                  size,
                  args.epilogue.quantized,
                  static_cast<const WeightQuads*>(args.weight_offsets)};
  const auto compute = args.weight_offsets ? column_function<true>(g) : column_function<false>(g);
  const int64_t weight_bytes = args.weight_stride;
  for (int64_t at = 0, vector = 0; at < size;
       at += kBytes, vector = vector + 1 < args.period ? vector + 1 : 0) {
    const char* weights = static_cast<const char*>(args.weights) + vector * weight_bytes;
    compute(band, {staged + at, reinterpret_cast<const Header*>(weights), y + at, size - at});
  }
}

}  // namespace NNCLI_ISA
