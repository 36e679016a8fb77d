// Selects AVX2 with AVX-VNNI's 8-bit dot product.
#pragma once

#include "avx2_common.h"
#include "vnni.h"
