// The arithmetic of the int16 precision, which multiplies floats as 16-bit integers.
//
// Each row of A and each column of B has a scale of its own, which gives it a fixed Euclidean norm.
// By the Cauchy-Schwarz inequality no dot product can then leave 32 bits, whatever the data, so
// nothing has to be calibrated. A row's norm fits 16 bits, so its elements do too, and no pass has
// to find the largest. formats/int16.py has the two norms.
//
// A panel of B has a row of words for each two k-steps, and then a row of float32 scales.
#pragma once

#include "gemm.h"

namespace nncli {

// These are rows of A as int16, each padded to an even length, with a scale for each. The scale of
// a row that holds an infinity or a NaN is NaN.
struct Int16Rows {
  char* data;
  int64_t row_bytes;
  float* scales;
};

// VNNI has a faster GEMM than its base, so the base's kernels are given the GEMM as a pointer.
// `panel_rows` is the distance from one panel to the next.
using MultiplyInt16 = void (*)(const Int16Rows&, int64_t count, int64_t k_size, const Panels&,
                               int64_t panel_rows, Range panels, const Epilogue&,
                               const Destination&, const void* next);

}  // namespace nncli

namespace NNCLI_BASE {

// Quantizes a range of rows, and returns whether all are finite. It may write a vector past the end
// of the last row, and of the scales. Rows of one run that fill whole vectors may be done in place.
bool quantize_rows(const Rows&, Range which, const Int16Rows& to);

// Quantizes float32 panels of at least three k-steps in place, each at the start of its memory. If
// a column is too large, too small or not finite, it changes nothing and returns false.
bool quantize_panels(const Panels&, int64_t k_size);

// This is as multiply_float32. It quantizes `copy_rows` rows at a time into the scratch memory.
void multiply_as_int16(MultiplyInt16, const Rows&, const Panels&, const PanelLayout&, Range panels,
                       const Epilogue&, const Destination&, char* scratch);

void winograd_with(MultiplyInt16, int side, const WinogradArgs&, const Context&, Tile);
void attend_with(MultiplyInt16, const AttentionArgs&, const Context&, Tile);

}  // namespace NNCLI_BASE

namespace NNCLI_ISA {

void multiply_int16(const Int16Rows&, int64_t count, int64_t k_size, const Panels&,
                    int64_t panel_rows, Range panels, const Epilogue&, const Destination&,
                    const void* next);

}  // namespace NNCLI_ISA
