// The part of the softmax that attention applies to its scores.
#pragma once

#include "kernel.h"

namespace NNCLI_ISA {

// Does `exponentiate` in place on rows that are padded to whole vectors, and writes their sums.
void exponentiate_rows(float* rows, int64_t count, int64_t stride, int64_t length, float beta,
                       float* totals);

}  // namespace NNCLI_ISA
