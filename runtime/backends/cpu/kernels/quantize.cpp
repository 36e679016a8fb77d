// Implements the elementwise kernels of quantized tensors: quantizing, dequantizing, adding, and
// looking up in a table. Every 8-bit value here is in storage form, and so unsigned.
#include "dense_blocks.h"

namespace NNCLI_ISA {

static void add_bytes(const QuantizedAdd& sum, uint8_t* y, const uint8_t* a, const uint8_t* b,
                      int64_t size) {
  const Floats a_scale = splat(sum.a_scale), b_scale = splat(sum.b_scale),
               offset = splat(sum.offset);
  Quantizer(sum.quantized)
      .quantize_values(y, size, [=](int64_t at, int64_t count) NNCLI_INLINE_LAMBDA {
        return fma(to_floats(widen(a + at, count)), a_scale,
                   fma(to_floats(widen(b + at, count)), b_scale, offset));
      });
}

NNCLI_KERNEL(sum_bytes, ElementwiseArgs) {
  alignas(64) char copies[2][kRegisterLength];
  const int32_t element_bytes[] = {1, 1, 1};
  for_dense_blocks(args.loops, args.operands, element_bytes, 2, copies[0], kRegisterLength, context,
                   tile, [&](void* y, const void** inputs, int64_t count) {
                     add_bytes(args.epilogue.sum, static_cast<uint8_t*>(y),
                               static_cast<const uint8_t*>(inputs[0]),
                               static_cast<const uint8_t*>(inputs[1]), count);
                   });
}

void quantize_values(uint8_t* y, const float* x, int64_t size, float scale, QuantizedRange range) {
  Quantizer(range).quantize_values(
      y, size, [=](int64_t at, int64_t count) { return load(x + at, count) / scale; });
}

NNCLI_KERNEL(quantize, MapArgs) {
  const Range part = share(args.size, tile, 64);
  quantize_values(context.at<uint8_t>(args.y) + part.begin, context.at<float>(args.x) + part.begin,
                  part.size(), args.scale, args.quantized);
}

void dequantize_values(float* y, const uint8_t* x, int64_t size, float scale, int32_t zero_point) {
  for_vectors(size, [=](int64_t at, int64_t n) {
    store(y + at, to_floats(widen(x + at, n) - zero_point) * scale, n);
  });
}

NNCLI_KERNEL(dequantize, MapArgs) {
  const Range part = share(args.size, tile, 64);
  dequantize_values(context.at<float>(args.y) + part.begin,
                    context.at<uint8_t>(args.x) + part.begin, part.size(), args.scale,
                    args.quantized.zero_point);
}

// Quantized int16 tensors have only these two kernels. Layers compute on them in float32.
typedef int16_t Int16s __attribute__((vector_size(kBytes / 2)));

NNCLI_KERNEL(quantize_shorts, MapArgs) {
  const Range part = share(args.size, tile, 64);
  const float* x = context.at<float>(args.x) + part.begin;
  int16_t* y = context.at<int16_t>(args.y) + part.begin;
  const int32_t zero_point = args.quantized.zero_point;
  const Floats low = splat(float(args.quantized.low - zero_point));
  const Floats high = splat(float(args.quantized.high - zero_point)), scale = splat(args.scale);
  for_vectors(part.size(), [=](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    const Ints quantized = round_to_ints(lesser(greater(load(x + at, n) / scale, low), high));
    const Int16s narrowed = __builtin_convertvector(quantized + zero_point, Int16s);
    std::memcpy(y + at, &narrowed, n * sizeof *y);
  });
}

NNCLI_KERNEL(dequantize_shorts, MapArgs) {
  const Range part = share(args.size, tile, 64);
  const int16_t* x = context.at<int16_t>(args.x) + part.begin;
  float* y = context.at<float>(args.y) + part.begin;
  const int32_t zero_point = args.quantized.zero_point;
  const float scale = args.scale;
  for_vectors(part.size(), [=](int64_t at, int64_t n) NNCLI_INLINE_LAMBDA {
    Int16s quantized{};
    std::memcpy(&quantized, x + at, n * sizeof *x);
    store(y + at, to_floats(__builtin_convertvector(quantized, Ints) - zero_point) * scale, n);
  });
}

// Converts int8 to or from its storage form.
NNCLI_KERNEL(flip_sign, MapArgs) {
  const Range part = share(args.size, tile, 64);
  const uint8_t* x = context.at<uint8_t>(args.x) + part.begin;
  uint8_t* y = context.at<uint8_t>(args.y) + part.begin;
  for_vectors<kBytes>(part.size(),
                      [=](int64_t at, int64_t n) { store(y + at, load(x + at, n) ^ 0x80, n); });
}

NNCLI_KERNEL(look_up, MapArgs) {
  const Range part = share(args.size, tile, 64);
  const uint8_t* x = context.at<uint8_t>(args.x) + part.begin;
  uint8_t* y = context.at<uint8_t>(args.y) + part.begin;
  const auto translate = byte_table(args.table);
  for_vectors<kBytes>(part.size(),
                      [&](int64_t at, int64_t n) { store(y + at, translate(load(x + at, n)), n); });
}

}  // namespace NNCLI_ISA
