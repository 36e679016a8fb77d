// The loads and stores that every program shares. They take the dtype at run time, so that one
// kernel serves float and quantized tensors. The host defines the constants and enumerations of
// programs.py before this file.

// A fused multiply-add would tip values that lie on a tie between two quantized values.
#pragma OPENCL FP_CONTRACT OFF

// A layout says where a tensor lies in its buffer, and what its elements mean. Operand.packed()
// writes it.
typedef struct {
  long offset;  // in bytes
  int type, zero_point;
  float scale, low, high;  // what is stored is clamped to the last two
  int strides[RANK];       // in elements
  int padding;
} Layout;

#define TENSOR(x) global uchar *x##_memory, const Layout x
#define ELEMENTS(type, x) ((global type*)(x##_memory + x.offset))
#define LOAD(x, at) load_real(ELEMENTS(uchar, x), at, x.type, x.scale, x.zero_point)
#define STORE(y, at, value) \
  store_real(ELEMENTS(uchar, y), at, y.type, y.scale, y.zero_point, bounded(value, y.low, y.high))

// Unlike fmax and fmin, these keep a NaN.
float larger(float a, float b) { return a > b || a != a ? a : b; }
float smaller(float a, float b) { return a < b || a != a ? a : b; }
float bounded(float x, float low, float high) { return smaller(larger(x, low), high); }

float load_real(global const uchar* x, int at, int type, float scale, int zero_point) {
  if (type == SCALAR_FLOAT32) return ((global const float*)x)[at];
  if (type == SCALAR_FLOAT16) return vload_half(at, (global const half*)x);
  int stored = type == SCALAR_INT8 ? (int)as_char(x[at]) : (int)x[at];
  return (stored - zero_point) * scale;
}

void store_real(global uchar* y, int at, int type, float scale, int zero_point, float value) {
  if (type == SCALAR_FLOAT32) {
    ((global float*)y)[at] = value;
    return;
  }
  if (type == SCALAR_FLOAT16) {
    vstore_half_rte(value, at, (global half*)y);
    return;
  }
  float lowest = type == SCALAR_INT8 ? -128 : 0;
  y[at] = (int)fmin(fmax(rint(value / scale) + zero_point, lowest), lowest + 255);
}

#define LOAD_INTEGER(x, at) load_integer(ELEMENTS(uchar, x), at, x.type)

long load_integer(global const uchar* x, int at, int type) {
  switch (type) {
    case SCALAR_UINT8: return x[at];
    case SCALAR_INT8: return as_char(x[at]);
    case SCALAR_UINT16: return ((global const ushort*)x)[at];
    case SCALAR_INT16: return ((global const short*)x)[at];
    case SCALAR_UINT32: return ((global const uint*)x)[at];
    case SCALAR_INT32: return ((global const int*)x)[at];
  }
  return ((global const long*)x)[at];
}

// These two move an element of 1, 2, 4 or 8 bytes. Storing keeps the low ones.
ulong load_bits(global const uchar* x, int at, int bytes) {
  switch (bytes) {
    case 1: return x[at];
    case 2: return ((global const ushort*)x)[at];
    case 4: return ((global const uint*)x)[at];
  }
  return ((global const ulong*)x)[at];
}

void store_bits(global uchar* y, int at, int bytes, ulong bits) {
  switch (bytes) {
    case 1: y[at] = bits; break;
    case 2: ((global ushort*)y)[at] = bits; break;
    case 4: ((global uint*)y)[at] = bits; break;
    default: ((global ulong*)y)[at] = bits;
  }
}

// These are for a kernel that has the argument `element_bytes`.
#define LOAD_BITS(x, at) load_bits(ELEMENTS(uchar, x), at, element_bytes)
#define STORE_BITS(y, at, bits) store_bits(ELEMENTS(uchar, y), at, element_bytes, bits)

// Take the fastest-moving coordinate out of a flat index.
int next_coordinate(int* index, int size) {
  int rest = (uint)*index / (uint)size, coordinate = *index - rest * size;
  *index = rest;
  return coordinate;
}

bool within(int2 at, int2 first, int2 end) {
  return at.x >= first.x && at.x < end.x && at.y >= first.y && at.y < end.y;
}
