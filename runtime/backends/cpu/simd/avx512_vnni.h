// Selects AVX-512 with VNNI's 8-bit dot product.
#pragma once

#include "avx512_common.h"
#include "vnni.h"
