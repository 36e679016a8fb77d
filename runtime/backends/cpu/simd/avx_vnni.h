// AVX2 with byte dot products.
#pragma once

#include "avx2_common.h"
#include "vnni.h"
