// Int8 depthwise convolution. Four taps are interleaved so that one dot product sums them.
//
// Rows are staged with their padding, and their columns dealt into one phase for each step of the
// stride. Every tap of an output row is then a plain run of bytes, whatever the channel count.
// For each vector of such a run, until the channels line up again, the weights hold a Header and
// four WeightQuads for each quad of taps, all in the order of `interleave`. A 3x3 window has a
// quad for each of its rows; other windows fill their quads in row-major order.
//
// A 3x3 or 5x5 window whose channels nearly fill whole vectors is not staged, and its `row_bytes`
// is 0. The input is read in place, a pixel at a time, and the quads run down the window's columns.
// If the channels end within a vector, the last vector overlaps the one before it.
#include "gemm.h"

namespace NNCLI_ISA {
namespace {

// Does as `dot`, but a widened quad adds only its first pair. `slide_3x3` says why.
template <class Q>
NNCLI_INLINE Ints dot_first_quad(Ints sums, Q x, Q w) {
  if constexpr (kWideWeights)
    return multiply_add(sums, x.even, w.even);
  else
    return dot(sums, x, w);
}

struct Header {
  Ints bias[4];
  Floats scales[4], large_bias[4];
};

// Returns the header by an address that the compiler cannot follow. Or GCC loads the next output's
// weights early, only to put them on the stack.
NNCLI_INLINE const Header& afresh(const Header& header) {
  const Header* address = &header;
  asm volatile("" : "+r"(address));
  return *address;
}

NNCLI_INLINE const WeightQuads* weights_after(const Header& header) {
  return reinterpret_cast<const WeightQuads*>(&header + 1);
}

// Returns where a tap reads in the staged rows, from the start of an output row's window.
NNCLI_INLINE int64_t tap_offset(const DepthwiseStaging& staging, const Geometry& g, int64_t y,
                                int64_t x) {
  const int64_t column = x * g.dilation_x;
  return y * g.dilation_y * staging.row_bytes + column % g.stride_x * staging.phase_bytes +
         column / g.stride_x * g.channels;
}

NNCLI_INLINE void gather_pixels(uint8_t* to, const uint8_t* from, int64_t count, int64_t channels,
                                int64_t stride) {
  const uint8_t* end = to + count * channels;
  // A copy of a fixed size is one load and one store. The next pixel overwrites its excess.
  const auto copy_as = [&](int64_t size) NNCLI_INLINE_LAMBDA {
    for (; end - to >= size; to += channels, from += stride * channels) std::memcpy(to, from, size);
  };
  if (channels <= 8)
    copy_as(8);
  else if (channels <= 16)
    copy_as(16);
  else if (channels <= 32)
    copy_as(32);
  for (; to < end; to += channels, from += stride * channels) copy_bytes(to, from, channels);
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
        gather_pixels(middle, from, inside.size(), channels, g.stride_x);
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
    const WeightQuads* weights = weights_after(header);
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

// Computes one vector of `count` outputs along an axis. next(slice) loads the input's slices across
// that axis, and each is interleaved once for all outputs that use it.
//
// A widened quad is two pairs: its first and third taps, and its second and fourth. The fourth tap
// of the second quad is then the middle one of the first, so that nine taps take five pairs.
template <int Stride, bool Offset, class Next>
NNCLI_INLINE void slide_3x3(const Header& filter, const WeightQuads* offsets,
                            const Quantizer& encoder, uint8_t* y, int64_t y_stride, int64_t size,
                            int64_t count, Next next) {
  const Header* header = &filter;
  // A store of bytes may alias anything, so only a copy can stay in registers.
  constexpr int kCopied = kRegisters < 32 || kWideWeights ? 0 : kByLane ? 8 : 12;
  WeightQuads copies[12];
  NNCLI_UNROLL
  for (int i = 0; i < kCopied; ++i) copies[i] = weights_after(filter)[i];
  const WeightQuads offset = Offset ? offsets[0] : WeightQuads{};
  Ints quads[4];
  Bytes previous{};
  const auto advance = [&]() NNCLI_INLINE_LAMBDA {
    Bytes x[3];
    next(x);
    header = &afresh(*header);
    interleave(x[0], x[1], x[2], kWideWeights ? previous : x[2], quads);
    previous = x[1];
  };
  const auto add = [&](Ints acc, int quad, int j) NNCLI_INLINE_LAMBDA {
    const Quads x = as_quads(quads[j]);
    if (Offset) acc = dot(acc, x, offset);
    const WeightQuads& w = (4 * quad < kCopied ? copies : weights_after(*header))[4 * quad + j];
    return quad ? dot(acc, x, w) : dot_first_quad(acc, x, w);
  };
  // `ending` lacks only its last quad, and is then begun anew. At stride 1, `other` is the output
  // after it.
  const auto output = [&](Ints(&ending)[4], Ints(&other)[4]) NNCLI_INLINE_LAMBDA {
    if (Stride == 2) {
      advance();
      NNCLI_UNROLL
      for (int j = 0; j < 4; ++j) ending[j] = add(ending[j], 1, j);
    }
    advance();
    Ints acc[4];
    NNCLI_UNROLL
    for (int j = 0; j < 4; ++j) {
      acc[j] = add(ending[j], 2, j);
      if (Stride == 1) other[j] = add(other[j], 1, j);
      ending[j] = add(header->bias[j], 0, j);
    }
    finish(acc, *header, encoder, y, size);
    y += y_stride;
  };
  Ints even[4], odd[4];
  advance();
  NNCLI_UNROLL
  for (int j = 0; j < 4; ++j) even[j] = add(header->bias[j], 0, j);
  if (Stride == 2) {
    do output(even, odd);
    while (--count);
    return;
  }
  advance();
  NNCLI_UNROLL
  for (int j = 0; j < 4; ++j) even[j] = add(even[j], 1, j), odd[j] = add(header->bias[j], 0, j);
  do {  // the two trade roles, so that no accumulator is moved
    output(even, odd);
    if (!--count) return;
    output(odd, even);
  } while (--count);
}

template <int Stride, bool Offset>
void three_by_three(const Band band, Column column) {
  const int64_t second = band.taps[1], third = band.taps[2], step = band.x_stride / Stride;
  const uint8_t* x = column.x;
  const auto next = [&](Bytes(&slice)[3]) NNCLI_INLINE_LAMBDA {
    slice[0] = load(x), slice[1] = load(x + second), slice[2] = load(x + third);
    x += step;
  };
  slide_3x3<Stride, Offset>(*column.header, band.offsets, Quantizer(band.quantized), column.y,
                            band.y_stride, column.size, band.rows, next);
}

// Does as `slide_3x3`, for a 5x5 window. Its first five quads are the first four taps of each
// slice. The other two are the slices' last taps, from the last slice back to the first.
template <int Stride, bool Offset, class Next>
NNCLI_INLINE void slide_5x5(const Header& filter, const WeightQuads* offsets,
                            const Quantizer& encoder, uint8_t* y, int64_t y_stride, int64_t count,
                            Next next) {
  const Header* header = &filter;
  Ints acc[5][4];  // by the last slice that they have
  Bytes before[3] = {};
  // Adds the next slice to each output whose window has it at one of these indices.
  const auto advance = [&](unsigned index_bits) NNCLI_INLINE_LAMBDA {
    Bytes x[5];
    next(x);
    header = &afresh(*header);
    Ints quads[4];
    const auto add = [&](Ints sums, int quad, int j) NNCLI_INLINE_LAMBDA {
      const Quads input = as_quads(quads[j]);
      if (Offset) sums = dot(sums, input, offsets[quad]);
      const WeightQuads& w = weights_after(*header)[4 * quad + j];
      return quad < 6 ? dot(sums, input, w) : dot_first_quad(sums, input, w);
    };
    interleave(x[0], x[1], x[2], x[3], quads);
    NNCLI_UNROLL
    for (int j = 0; j < 4; ++j) {
      NNCLI_UNROLL
      for (int i = 4; i >= 0; --i)
        if (index_bits >> i & 1) acc[i][j] = add(i ? acc[i - 1][j] : header->bias[j], i, j);
    }
    interleave(x[4], before[0], before[1], before[2], quads);
    before[2] = before[1], before[1] = before[0], before[0] = x[4];
    NNCLI_UNROLL
    for (int j = 0; j < 4; ++j) {
      if (index_bits & 0b10000) acc[4][j] = add(acc[4][j], 5, j);
      if (index_bits & 0b00001) acc[0][j] = add(acc[0][j], 6, j);
    }
  };
  advance(0b1);
  advance(Stride == 1 ? 0b11 : 0b10);
  advance(Stride == 1 ? 0b111 : 0b101);
  if (Stride == 1) advance(0b1111);
  do {
    if (Stride == 2) advance(0b01010);
    advance(Stride == 1 ? 0b11111 : 0b10101);
    finish(acc[4], *header, encoder, y, kBytes);
    y += y_stride;
  } while (--count);
}

// Computes an output row from the input rows under it, which are not padded at their ends.
template <int Taps, int Stride, bool Offset>
void row_in_place(const DepthwiseArgs& args, const uint8_t* const* under, uint8_t* y) {
  const Geometry& g = args.geometry;
  const int64_t channels = g.channels, count = g.out_width, start = -g.pad_left * channels;
  const uint64_t line_bytes = g.width * channels;
  const Quantizer encoder(args.epilogue.quantized);
  const auto* offsets = static_cast<const WeightQuads*>(args.weight_offsets);
  const char* weights = static_cast<const char*>(args.weights);
  const uint8_t* lines[Taps];
  NNCLI_UNROLL
  for (int i = 0; i < Taps; ++i) lines[i] = under[i];
  for (int64_t vector = 0; vector < args.period; ++vector, weights += args.weight_stride) {
    const int64_t channel = lesser(vector * kBytes, channels - kBytes);
    uint64_t at = start + channel - channels;
    const auto next = [&](Bytes(&x)[Taps]) NNCLI_INLINE_LAMBDA {
      if (__builtin_expect((at += channels) < line_bytes, 1)) {
        NNCLI_UNROLL
        for (int i = 0; i < Taps; ++i) x[i] = load(lines[i] + at);
      } else {
        NNCLI_UNROLL
        for (int i = 0; i < Taps; ++i) x[i] = splat(uint8_t(args.input_zero_point));
      }
    };
    const Header& header = *reinterpret_cast<const Header*>(weights);
    if constexpr (Taps == 3)
      slide_3x3<Stride, Offset>(header, offsets, encoder, y + channel, channels, kBytes, count,
                                next);
    else
      slide_5x5<Stride, Offset>(header, offsets, encoder, y + channel, channels, count, next);
  }
}

template <int Taps, bool Offset>
auto row_function(const Geometry& g) {
  return g.stride_x == 1 ? row_in_place<Taps, 1, Offset> : row_in_place<Taps, 2, Offset>;
}

template <bool Offset>
void rows_in_place(const DepthwiseArgs& args, const uint8_t* image, Range rows, uint8_t* y,
                   uint8_t* blank_line) {
  const Geometry& g = args.geometry;
  const int64_t line_bytes = g.width * g.channels;
  const auto compute =
      g.kernel_width == 3 ? row_function<3, Offset>(g) : row_function<5, Offset>(g);
  bool is_filled = false;
  for (int64_t row = rows.begin; row < rows.end; ++row, y += g.out_width * g.channels) {
    const uint8_t* lines[5];
    for (int64_t tap = 0; tap < g.kernel_height; ++tap) {
      const int64_t at = row * g.stride_y - g.pad_top + tap * g.dilation_y;
      const bool is_inside = at >= 0 && at < g.height;
      lines[tap] = is_inside ? image + at * line_bytes : blank_line;
      if (is_inside || is_filled) continue;
      fill_bytes(blank_line, args.input_zero_point, line_bytes);
      is_filled = true;
    }
    compute(args, lines, y);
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
  if (!staging.row_bytes) {
    const auto compute = args.weight_offsets ? rows_in_place<true> : rows_in_place<false>;
    return compute(args, image, rows, y, staged);
  }
  for (int64_t i = 0; i < 4 * quads; ++i) taps[i] = 0;
  for (int64_t tap_y = 0; tap_y < g.kernel_height; ++tap_y)
    for (int64_t tap_x = 0; tap_x < g.kernel_width; ++tap_x)
      taps[tap_y * args.tap_row_stride + tap_x] = tap_offset(staging, g, tap_y, tap_x);
  // The weights are those of `slide_3x3`, even where that does not apply.
  if (kWideWeights && g.kernel_height == 3 && g.kernel_width == 3) taps[7] = taps[1];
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
