// The epilogue of the int8 kernels. It requantizes a microtile's int32 accumulators through
// float32, adds a quantized residual if there is one, and stores the result as bytes.
#pragma once

#include "microkernel.h"

namespace NNCLI_ISA {

// Does the arithmetic of a separate quantized Add, without the trip through memory.
template <int R, int V>
NNCLI_INLINE void add_residual(Ints (&values)[R][V], const Quantizer& encoder,
                               const MicrokernelJob& job, int64_t offset) {
  const QuantizedAdd sum = job.epilogue.sum;
  const QuantizedRange range = job.epilogue.quantized;
  const uint8_t* residual = static_cast<const uint8_t*>(job.destination.residual) + offset;
  const int64_t stride = job.destination.stride, last = job.columns - (V - 1) * kLanes;
  const Floats floor = splat(float(range.low - range.zero_point)),
               start = splat(sum.offset + sum.a_scale * range.zero_point);
  NNCLI_EACH(r, v) {
    const Floats other =
        to_floats(widen(residual + r * stride + v * kLanes, v < V - 1 ? kLanes : last));
    values[r][v] = encoder.round(fma(greater(floor, to_floats(values[r][v])), splat(sum.a_scale),
                                     fma(other, splat(sum.b_scale), start)));
  }
}

template <int R, int V>
NNCLI_INLINE void store_quantized(const Ints (&values)[R][V], const Quantizer& encoder,
                                  const MicrokernelJob& job, int64_t offset) {
  const int64_t stride = job.destination.stride, columns = job.columns;
  uint8_t* y = static_cast<uint8_t*>(job.destination.y) + offset;
  if (V < 4 && stride == V * kLanes && columns == stride) {  // narrow rows that touch share a store
    NNCLI_UNROLL
    for (int first = 0; first < R * V; first += 4) {
      Ints four[4];
      NNCLI_UNROLL
      for (int i = 0; i < 4; ++i) four[i] = values[(first + i) / V % R][(first + i) % V];
      store(y + first * kLanes, encoder.pack(four), (R * V - first) * kLanes);
    }
    return;
  }
  // Others share the packing, and have stores of one size.
  const auto store_parts = [&](int size) NNCLI_INLINE_LAMBDA {
    constexpr int kTogether = 4 / V;
    NNCLI_UNROLL
    for (int first = 0; first < R; first += kTogether) {
      Ints four[4];
      NNCLI_UNROLL
      for (int i = 0; i < 4; ++i) four[i] = values[(first + i / V % kTogether) % R][i % V];
      const Bytes packed = encoder.pack(four);
      NNCLI_UNROLL
      for (int r = 0; r < kTogether; ++r) {
        const char* part = reinterpret_cast<const char*>(&packed) + r * V * kLanes;
        if (first + r < R) std::memcpy(y + (first + r) * stride, part, size);
      }
    }
  };
  constexpr bool kMasksStores = kBytes == 64;
  if (V < 4 - kMasksStores && columns == V * kLanes) return store_parts(V * kLanes);
  if (V < 3 && kLanes == 16 && columns == V * kLanes - 8) return store_parts(V * kLanes - 8);
  NNCLI_UNROLL
  for (int r = 0; r < R; ++r) {
    const Ints four[4] = {values[r][0], values[r][1 % V], values[r][2 % V], values[r][3 % V]};
    store(y + r * stride, encoder.pack(four), columns);
  }
}

template <int R, int V>
NNCLI_INLINE void requantize(Ints (&acc)[R][V], const Quantizer& encoder,
                             const MicrokernelJob& job) {
  const float *scales = job.epilogue.scales + job.column, *bias = job.epilogue.bias + job.column;
  NNCLI_EACH(r, v) {
    const Floats scale = load(scales + v * kLanes);
    acc[r][v] = encoder.round(fma(to_floats(acc[r][v]), scale, load(bias + v * kLanes)));
  }
}

template <int R, int V>
NNCLI_INLINE void requantize_microtile(Ints (&acc)[R][V], const MicrokernelJob& job) {
  const Epilogue& epilogue = job.epilogue;
  const int64_t offset = job.row * job.destination.stride + job.column;
  const Quantizer encoder(epilogue.quantized);
  requantize(acc, encoder, job);
  if (!job.destination.residual) return store_quantized(acc, encoder, job, offset);
  const Quantizer final(epilogue.sum.quantized);
  add_residual(acc, final, job, offset);
  store_quantized(acc, final, job, offset);
}

}  // namespace NNCLI_ISA
