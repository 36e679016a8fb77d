// The matrix product that convolution, matmul, attention and the recurrent cells share.
#pragma once

#include "kernel.h"

namespace nncli {

// The left side. Row i starts at pixel (i / width, i % width), and is made of runs.
struct Rows {
  const void* first;
  int64_t count;
  int64_t width, pixel_bytes, line_bytes;
  const int64_t* runs;
  int64_t run_count, run_length;
};

// Both pointers are at column 0 of the first row.
struct Destination {
  void* y;
  int64_t stride;
  const void* residual = nullptr;
  const RowQuantization* quantization = nullptr;  // set for a dynamic input, whose output is float
  int64_t quantization_stride = 0;
};

}  // namespace nncli

namespace NNCLI_BASE {

// Computes the columns of a range of panels. The weights at `next`, if any, are fetched into the
// cache during the last ones.
void multiply_floats(const Rows&, const Panels&, Range panels, const Epilogue&, const Destination&,
                     const void* next = nullptr);

// The same for rows of one run. `decoded` must have room for a panel of floats.
void multiply_codes(const Rows&, const Panels&, Coding, Range panels, const Epilogue&,
                    const Destination&, float* decoded);

// The same in bfloat16. `rounded` must have room for kMaxRows rows of that, and a vector.
void multiply_bfloats(const Rows&, const Panels&, Range panels, const Epilogue&, const Destination&,
                      char* rounded, const void* next = nullptr);

// As multiply_codes, for weights that are stored as bfloat16.
void multiply_short(const Rows&, const Panels&, Range panels, const Epilogue&, const Destination&,
                    float* decoded);

}  // namespace NNCLI_BASE

namespace NNCLI_ISA {

using NNCLI_BASE::multiply_bfloats;
using NNCLI_BASE::multiply_codes;
using NNCLI_BASE::multiply_floats;
using NNCLI_BASE::multiply_short;

constexpr int kMaxRows = 8;
constexpr bool kWideWeights = kTermsInLane < 4;
constexpr bool kByteBlocks = kTermsInLane == 8;  // an instruction sums two rows by two columns

#if defined(NNCLI_MULTIPLIES_BY_LANE) || NNCLI_VECTOR_BYTES == 64
constexpr int kBfloatTerms = kBytes == 64 ? 2 : 4;
#else
constexpr int kBfloatTerms = 0;
#endif

// Where an instruction can multiply by any lane, a tile holds a vector of each row's inputs.
#ifdef NNCLI_MULTIPLIES_BY_LANE
constexpr bool kByLane = true;
#else
constexpr bool kByLane = false;
#endif

// As many rows as leave registers for a row of weights, the inputs, and `spare` more.
constexpr int tile_rows(int vectors, int spare) {
  const int free = kRegisters - vectors - spare;
  const int rows = kByLane ? free / (vectors + 1) : (free - 1) / vectors;
  return rows < 4 ? 0 : rows > kMaxRows ? kMaxRows : rows;
}
constexpr int float_rows(int vectors) { return tile_rows(vectors, kFusedMultiplyAdd ? 0 : 1); }
constexpr int byte_rows(int vectors) {
  if (kByteBlocks) return vectors < 4 ? 8 : 6;  // two rows share a register, and weights need one
  return tile_rows(vectors, kByLane ? 2 : kWideWeights ? 1 : 0);
}

// A tile with 4-bit weights has two sums for each output, an exact one and a float.
constexpr int kNibbleRows = 4, kNibbleVectors = kRegisters == 32 ? 3 : 2;

inline constexpr int64_t kOneRun[] = {0};

inline Rows plain_rows(const float* first, int64_t count, int64_t stride, int64_t depth) {
  return {first, count, count, stride * 4, 0, kOneRun, 1, depth};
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

// As multiply_floats. With wide weights, `widened` must have room for kMaxRows rows of 16-bit
// numbers and two vectors.
void multiply_bytes(const Rows&, const Panels&, Range panels, const Epilogue&, const Destination&,
                    char* widened);

// As multiply_floats, for rows as BlockQuantizeArgs describes them.
void multiply_nibbles(const Rows&, const Panels&, Coding, Range panels, const Epilogue&,
                      const Destination&);

}  // namespace NNCLI_ISA
