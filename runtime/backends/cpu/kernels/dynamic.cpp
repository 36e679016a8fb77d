// Dynamic quantization: each run quantizes the float input of a GEMM, by the range that it has in
// that run. The range is that of the whole tensor, of a row, or of a block of a row.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

// Returns the least and the greatest value, widened to include zero.
NNCLI_INLINE ValueRange range_of(const float* x, int64_t length) {
  Floats lows[2] = {}, highs[2] = {};
  for_vectors<2 * kLanes>(length, [&](int64_t at, int64_t count) NNCLI_INLINE_LAMBDA {
    NNCLI_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (count <= i * kLanes) break;
      const Floats v = load(x + at + i * kLanes, count - i * kLanes);
      lows[i] = lesser_number(v, lows[i]);
      highs[i] = greater_number(v, highs[i]);
    }
  });
  return {-max_of(-lesser(lows[0], lows[1])), max_of(greater(highs[0], highs[1]))};
}

RowQuantization quantization_of(const float* x, int64_t length) {
  const auto [low, high] = range_of(x, length);
  const float scale = high == low ? 1 : (high - low) / 255;
  return {scale, round_to_ints(splat(lesser(greater(-low / scale, 0.0f), 255.0f)))[0]};
}

void write(const DynamicQuantizeArgs& args, const Context& context, Range part,
           RowQuantization by) {
  const float* x = context.at<float>(args.x);
  const QuantizedRange range{by.zero_point, 0, 255};
  if (!args.dequantize)
    return quantize_values(context.at<uint8_t>(args.y) + part.begin, x + part.begin, part.size(),
                           by.scale, range);
  uint8_t quantized[1024];
  for (int64_t at = part.begin; at < part.end; at += sizeof quantized) {
    const int64_t count = lesser<int64_t>(sizeof quantized, part.end - at);
    quantize_values(quantized, x + at, count, by.scale, range);
    dequantize_values(context.at<float>(args.y) + at, quantized, count, by.scale, by.zero_point);
  }
}

// Writes int8 values and returns their sum, which is NaN if any input is.
NNCLI_INLINE float quantize_signed(uint8_t* y, const float* x, int64_t count, float scale,
                                   float zero) {
  typedef int8_t Narrow __attribute__((vector_size(kLanes)));
  Floats total{};
  for_vectors(count, [&](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    const Floats steps = load(x + at, n) / scale;
    const Ints values = round_to_ints(clamp(steps, -128 - zero, 127 - zero)) + int32_t(zero);
    const Narrow narrow = __builtin_convertvector(values, Narrow);
    std::memcpy(y + at, &narrow, n);
    total += first_lanes(steps == steps ? to_floats(values) : steps, n, 0);
  });
  return sum_of(total);
}

// Moves the even values of each eight to the front, which is the order of the int4 weights.
NNCLI_INLINE void put_even_first(uint8_t* values, int64_t count) {
  typedef uint64_t Longs __attribute__((vector_size(kBytes)));
  for_vectors<kBytes>(count, [=](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    Longs v = (Longs)load(values + at, n), swap = (v ^ v >> 8) & 0x0000FF000000FF00;
    v ^= swap | swap << 8, swap = (v ^ v >> 16) & 0x00000000FFFF0000;
    store(values + at, (Bytes)(v ^ (swap | swap << 16)), n);
  });
}

}  // namespace

NNCLI_KERNEL(find_ranges, DynamicQuantizeArgs) {
  for (auto [piece, end] = share(args.pieces, tile); piece < end; ++piece) {
    const Range part = share(args.length, {piece, args.pieces}, 64);
    context.at<ValueRange>(args.ranges)[piece] =
        range_of(context.at<float>(args.x) + part.begin, part.size());
  }
}

NNCLI_KERNEL(quantize_dynamically, DynamicQuantizeArgs) {
  RowQuantization* found = context.at<RowQuantization>(args.quantization);
  if (args.pieces) {
    const RowQuantization whole = quantization_of(context.at<float>(args.ranges), 2 * args.pieces);
    if (!tile.index) *found = whole;
    return write(args, context, share(args.length, tile, 64), whole);
  }
  for (auto [row, end] = share(args.rows, tile); row < end; ++row) {
    found[row] = quantization_of(context.at<float>(args.x) + row * args.length, args.length);
    write(args, context, {row * args.length, (row + 1) * args.length}, found[row]);
  }
}

NNCLI_KERNEL(quantize_blocks, BlockQuantizeArgs) {
  const int64_t length = args.length, block_size = args.block_size;
  const Range rows = share(args.rows, tile);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = context.at<float>(args.x) + row * length;
    uint8_t* values = args.dequantize ? reinterpret_cast<uint8_t*>(context.scratch)
                                      : context.at<uint8_t>(args.y) + row * args.row_bytes;
    auto* block = reinterpret_cast<BlockQuantization*>(values + args.padded_length);
    const RowQuantization whole =
        args.by_row ? quantization_of(x, length) : RowQuantization{0, 128};
    const float zero = whole.zero_point - 128;
    std::memset(values + args.padded_length - 8, 0, 8);
    const auto quantize_block = [&](int64_t at, int64_t count) NNCLI_INLINE_LAMBDA {
      Floats sizes{};
      for_vectors(args.by_row ? 0 : count, [&](int64_t i, int64_t n) NNCLI_INLINE_LAMBDA {
        sizes = greater_number(abs(load(x + at + i, n)), sizes);
      });
      const float scale = args.by_row ? whole.scale : max_of(sizes) / 127;
      const float total = quantize_signed(values + at, x + at, count, scale == 0 ? 1 : scale, zero);
      *block = total == total ? BlockQuantization{scale, -kInt4ZeroPoint * int32_t(total)}
                              : BlockQuantization{total, 0};
      for (int64_t i = at; args.dequantize && i < at + count; ++i)
        context.at<float>(args.y)[row * length + i] = int8_t(values[i]) * block->scale;
      ++block;
    };
    int64_t at = 0;
    for (; block_size == 32 && at + 32 <= length; at += 32)
      quantize_block(at, 32);  // the usual size, unrolled
    for (; at < length; at += block_size) quantize_block(at, lesser(block_size, length - at));
    *block = {zero * whole.scale, 0};
    put_even_first(values, args.padded_length);
  }
}

}  // namespace NNCLI_ISA
