// AVX-512 with byte dot products.
#pragma once

#include "avx512_common.h"
#include "vnni.h"
