// From a tile's exact sums to the bytes of a quantized output.
#pragma once

#include "product_tile.h"

namespace NNCLI_ISA {

// The same arithmetic as on the stored codes, without their trip through memory.
template <int R, int V>
NNCLI_INLINE void add_residual(Ints (&codes)[R][V], const Encoder& encoder, const TileJob& job,
                               int64_t offset) {
  const ByteSum sum = job.epilogue.sum;
  const QuantizedRange own = job.epilogue.quantized;
  const uint8_t* residual = static_cast<const uint8_t*>(job.destination.residual) + offset;
  const int64_t stride = job.destination.stride, last = job.columns - (V - 1) * kLanes;
  const Floats floor = splat(float(own.low - own.zero_point)),
               start = splat(sum.offset + sum.a_scale * own.zero_point);
  NNCLI_EACH(r, v) {
    const Floats other =
        to_floats(widen(residual + r * stride + v * kLanes, v < V - 1 ? kLanes : last));
    codes[r][v] = encoder.round(fma(greater(floor, to_floats(codes[r][v])), splat(sum.a_scale),
                                    fma(other, splat(sum.b_scale), start)));
  }
}

template <int R, int V>
NNCLI_INLINE void store_quantized(const Ints (&codes)[R][V], const Encoder& encoder, const TileJob& job,
                              int64_t offset) {
  const int64_t stride = job.destination.stride, columns = job.columns;
  uint8_t* y = static_cast<uint8_t*>(job.destination.y) + offset;
  if (V < 4 && stride == V * kLanes && columns == stride) {  // narrow rows that touch share a store
    NNCLI_UNROLL
    for (int first = 0; first < R * V; first += 4) {
      Ints four[4];
      NNCLI_UNROLL
      for (int i = 0; i < 4; ++i) four[i] = codes[(first + i) / V % R][(first + i) % V];
      store(y + first * kLanes, encoder.pack(four), (R * V - first) * kLanes);
    }
    return;
  }
  if (V < 4 && columns == V * kLanes) {  // others share the packing, and have stores of one size
    constexpr int kTogether = 4 / V;
    NNCLI_UNROLL
    for (int first = 0; first < R; first += kTogether) {
      Ints four[4];
      NNCLI_UNROLL
      for (int i = 0; i < 4; ++i) four[i] = codes[(first + i / V % kTogether) % R][i % V];
      const Bytes packed = encoder.pack(four);
      NNCLI_UNROLL
      for (int r = 0; r < kTogether; ++r) {
        const char* part = reinterpret_cast<const char*>(&packed) + r * V * kLanes;
        if (first + r < R) std::memcpy(y + (first + r) * stride, part, V * kLanes);
      }
    }
    return;
  }
  NNCLI_UNROLL
  for (int r = 0; r < R; ++r) {
    const Ints four[4] = {codes[r][0], codes[r][1 % V], codes[r][2 % V], codes[r][3 % V]};
    store(y + r * stride, encoder.pack(four), columns);
  }
}

template <int R, int V>
NNCLI_INLINE void requantize_tile(Ints (&sums)[R][V], const TileJob& job) {
  const Epilogue& epilogue = job.epilogue;
  const float *scales = epilogue.scales + job.column, *bias = epilogue.bias + job.column;
  const int64_t offset = job.row * job.destination.stride + job.column;
  const Encoder encoder(epilogue.quantized);
  NNCLI_EACH(r, v) {
    const Floats scale = load(scales + v * kLanes);
    sums[r][v] = encoder.round(fma(to_floats(sums[r][v]), scale, load(bias + v * kLanes)));
  }
  if (!job.destination.residual) return store_quantized(sums, encoder, job, offset);
  const Encoder final(epilogue.sum.quantized);
  add_residual(sums, final, job, offset);
  store_quantized(sums, final, job, offset);
}

}  // namespace NNCLI_ISA
