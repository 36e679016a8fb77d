// Convolution by its definition, for the outputs that a faster method may have spoiled. Winograd's
// transforms, and zeros among packed weights, spread a NaN or an infinity to where it is not seen.
#pragma once

#include "kernel.h"

namespace NNCLI_BASE {

// Stores one element of the output y, whose pixels have `columns` elements, after its epilogue.
void recompute(const PlainConv&, const Geometry&, const Epilogue&, const Context&, Ref x, Ref y,
               int64_t columns, int64_t pixel, int64_t column);

}  // namespace NNCLI_BASE
