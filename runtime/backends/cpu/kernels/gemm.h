// The GEMM that convolution, matmul, attention and the recurrent cells share: C[M, N] = A[M, K] B.
// B is packed into panels, as in BLIS. A is not packed. Each of its rows is a few runs of adjacent
// elements, found through a table of offsets, so a convolution's windows are read where they lie
// and need no im2col. There is one function for each format of B, in gemm_*.cpp.
#pragma once

#include "kernel.h"

namespace nncli {

// This is A. Row i starts at pixel (i / width, i % width), and its runs are at the byte offsets
// `runs` from there.
struct Rows {
  const void* first;
  int64_t count;
  int64_t width, pixel_bytes, line_bytes;
  const int64_t* runs;
  int64_t run_count, run_length;
};

// This is C. Both pointers are at column 0 of the first row.
struct Destination {
  void* y;
  int64_t stride;
  const void* residual = nullptr;
  const RowQuantization* quantization = nullptr;  // set for a dynamic input, whose output is float
  int64_t quantization_stride = 0;
};

// A microkernel that reads another dtype than A has gets converted copies of its rows here, with
// their runs end to end. `row_copy_bytes` in formats/base.py gives the size.
struct RowCopies {
  char* data;
  int64_t run_bytes;
};

}  // namespace nncli

namespace NNCLI_BASE {

// Computes the columns of a range of panels. The weights at `next`, if any, are fetched into the
// cache during the last ones.
void multiply_float32(const Rows&, const Panels&, Range panels, const Epilogue&, const Destination&,
                      const void* next = nullptr);

// These two are as multiply_float32, for rows of one run. `unpacked` has room for one float32
// panel.
void multiply_weight_only(const Rows&, const Panels&, const PanelLayout&, Range panels,
                          const Epilogue&, const Destination&, float* unpacked);
void multiply_16_bit_weights(const Rows&, const Panels&, const PanelLayout&, Range panels,
                             const Epilogue&, const Destination&, float* unpacked);

// Writes a panel of 16-bit weights as float32.
void widen_panel(const PanelLayout&, float* to, const char* panel, int64_t vectors, int64_t k_size);

// This is as multiply_float32, by the paired inner product. The weights may have 16 bits.
void multiply_paired(const Rows&, const Panels&, const PanelLayout&, const PairedWeights&,
                     Range panels, const Epilogue&, const Destination&, char* scratch);

// This is as multiply_float32, with both sides rounded to bfloat16.
void multiply_bfloat16(const Rows&, const Panels&, Range panels, const Epilogue&,
                       const Destination&, RowCopies, const void* next = nullptr);

}  // namespace NNCLI_BASE

namespace NNCLI_ISA {

using NNCLI_BASE::multiply_16_bit_weights;
using NNCLI_BASE::multiply_bfloat16;
using NNCLI_BASE::multiply_float32;
using NNCLI_BASE::multiply_paired;
using NNCLI_BASE::multiply_weight_only;

constexpr int kMaxRows = 8;
constexpr bool kWideWeights = kTermsInLane < 4;
constexpr bool kByteBlocks = kTermsInLane == 8;  // an instruction takes two rows by two columns

#if defined(NNCLI_MULTIPLIES_BY_LANE) || NNCLI_VECTOR_BYTES == 64
constexpr int kBfloatTerms = kBytes == 64 ? 2 : 4;
#else
constexpr int kBfloatTerms = 0;
#endif

// Where an instruction can multiply by any lane, a microkernel holds a vector of each row's inputs.
#ifdef NNCLI_MULTIPLIES_BY_LANE
constexpr bool kByLane = true;
#else
constexpr bool kByLane = false;
#endif

// Returns MR for a panel of that many vectors: as many rows of accumulators as leave registers for
// a row of weights, the inputs, and `spare` more.
constexpr int microkernel_rows(int vectors, int spare) {
  const int free = kRegisters - vectors - spare;
  const int rows = kByLane ? free / (vectors + 1) : (free - 1) / vectors;
  return rows < 4 ? 0 : rows > kMaxRows ? kMaxRows : rows;
}
constexpr int float_rows(int vectors) {
  return microkernel_rows(vectors, kFusedMultiplyAdd ? 0 : 1);
}
constexpr int byte_rows(int vectors) {
  if (kByteBlocks) return vectors < 4 ? 8 : 6;  // two rows share a register, and weights need one
  return microkernel_rows(vectors, kByLane ? 2 : kWideWeights ? 1 : 0);
}

// The int4 microkernel has two accumulators for each output, an exact one and a float.
constexpr int kNibbleRows = 4, kNibbleVectors = kRegisters == 32 ? 3 : 2;

inline constexpr int64_t kOneRun[] = {0};

inline Rows plain_rows(const float* first, int64_t count, int64_t stride, int64_t k_size) {
  return {first, count, count, stride * 4, 0, kOneRun, 1, k_size};
}

// Returns the part of a float destination that starts at a row.
inline Destination from_row(Destination to, int64_t row) {
  to.y = static_cast<float*>(to.y) + row * to.stride;
  if (to.residual) to.residual = static_cast<const float*>(to.residual) + row * to.stride;
  return to;
}

inline Epilogue plain_epilogue() {
  Epilogue epilogue{};
  epilogue.low = -kInfinity;
  epilogue.high = kInfinity;
  return epilogue;
}

inline int64_t panel_count(const Panels& panels) {
  return divide_up(panels.columns, panels.vectors * kLanes);
}

// This is as multiply_float32, for uint8 rows. They are copied only if the weights are int16.
void multiply_int8(const Rows&, const Panels&, const PanelLayout&, Range panels, const Epilogue&,
                   const Destination&, RowCopies);

// This is as multiply_float32, for rows as BlockQuantizeArgs describes them.
void multiply_int4(const Rows&, const Panels&, const PanelLayout&, Range panels, const Epilogue&,
                   const Destination&);

}  // namespace NNCLI_ISA
