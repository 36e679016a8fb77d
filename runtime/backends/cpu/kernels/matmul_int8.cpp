// The matmul of two computed 8-bit tensors, in exact int32 accumulators. The right side is packed
// one panel at a time, into the layout that formats/packing.py gives constant weights.
#include "gemm.h"

namespace NNCLI_ISA {
namespace {

typedef uint32_t Words __attribute__((vector_size(kBytes)));

NNCLI_INLINE void store_ints(int32_t* to, Ints v) { std::memcpy(to, &v, sizeof v); }

// Packs up to a vector of columns as int8, and returns each column's sum. `width` is the panel's.
Ints pack_columns(int32_t* to, int64_t width, const uint8_t* from, int64_t stride, int64_t k_size,
                  int64_t columns) {
  constexpr int kTerms = kByteBlocks ? 8 : 4;
  Ints sums{};
  for (int64_t k = 0; k < k_size; k += kTerms) {
    Words rows[kTerms];
    NNCLI_UNROLL
    for (int i = 0; i < kTerms; ++i) {
      const Ints row = k + i < k_size ? widen(from + (k + i) * stride, columns) - 128 : Ints{};
      sums += row;
      rows[i] = (Words)row;
    }
    const auto pair = [&](int i) { return (Ints)((rows[i] & 0xFFFF) | rows[i + 1] << 16); };
    const auto quad = [&](int i) {
      return (Floats)((rows[i] & 0xFF) | (rows[i + 1] & 0xFF) << 8 | (rows[i + 2] & 0xFF) << 16 |
                      rows[i + 3] << 24);
    };
    if constexpr (kWideWeights) {
      store_ints(to, pair(0)), store_ints(to + width, pair(2));
    } else if constexpr (kByteBlocks) {
      store_ints(to, (Ints)zip_low(quad(0), quad(kTerms - 4)));
      store_ints(to + kLanes, (Ints)zip_high(quad(0), quad(kTerms - 4)));
    } else {
      store_ints(to, (Ints)quad(0));
    }
    to += kTerms / kTermsInLane * (kByteBlocks ? 2 : 1) * width;
  }
  return sums;
}

}  // namespace

NNCLI_KERNEL(matmul_int8, Int8MatMulArgs) {
  const MatMulArgs& m = args.matrices;
  constexpr int kWidest = kMaxVectors * kLanes;
  const int32_t offset = 128 - args.b_zero_point;
  int32_t starts[kWidest], offsets[kWidest];
  float scales[kWidest], zeros[kWidest] = {};
  for (int i = 0; i < kWidest; ++i) offsets[i] = offset, scales[i] = args.scale;
  Epilogue epilogue{};
  epilogue.integer_bias = starts, epilogue.weight_offsets = offset ? offsets : nullptr;
  epilogue.scales = scales, epilogue.bias = zeros, epilogue.quantized = args.quantized;
  int32_t* panel = context.scratch_at<int32_t>(0);
  const RowCopies copies{context.scratch + args.copies, args.layout.copy_run_bytes};
  const Range all_rows = share(iterations(m.loops, m.loops.rank) * m.rows, tile);
  for_bands(all_rows, m.rows, m.band, [&](int64_t item, Range band) {
    int64_t at[kMaxOperands];
    locate(m.loops, m.loops.rank, item, at);
    uint8_t* y = context.at<uint8_t>(m.y.data) + at[0] + band.begin * m.y.row_stride;
    const uint8_t* a = context.at<uint8_t>(m.a.data) + at[1] + band.begin * m.a.row_stride;
    const uint8_t* b = context.at<uint8_t>(m.b.data) + at[2];
    const Rows rows{a, band.size(), band.size(), m.a.row_stride, 0, kOneRun, 1, m.depth};
    for (int64_t first = 0; first < m.columns; first += m.vectors * kLanes) {
      const int64_t columns = lesser(m.vectors * kLanes, m.columns - first);
      for (int64_t c = 0; c < columns; c += kLanes) {
        const Ints sums = pack_columns(panel + c * (kByteBlocks ? 2 : 1), round_up(columns, kLanes),
                                       b + first + c, m.b.row_stride, m.depth, columns - c);
        store_ints(starts + c,
                   (sums + int32_t(m.depth) * offset) * (kByteShift - args.a_zero_point));
      }
      multiply_int8(rows, {panel, columns, m.vectors, 1}, args.layout, {0, 1}, epilogue,
                    {y + first, m.y.row_stride}, copies);
    }
  });
}

}  // namespace NNCLI_ISA
