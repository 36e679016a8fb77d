// Elementwise kernels. Each element of the output has a work item, which finds its operands by
// their strides, so broadcasts and transposes need no copy.

typedef struct {
  int rank, sizes[RANK];
} Loops;

// Declare `at`, whose x, y, z and w are this work item's positions in the four tensors.
#define LOCATE_FOUR(a, b, c, d)                                                                    \
  int index = get_global_id(0);                                                                    \
  if (index >= count) return;                                                                      \
  int4 at = 0;                                                                                     \
  for (int axis = loops.rank - 1; axis >= 0; axis--) {                                             \
    int coordinate = axis ? next_coordinate(&index, loops.sizes[axis]) : index;                    \
    at += coordinate * (int4)(a.strides[axis], b.strides[axis], c.strides[axis], d.strides[axis]); \
  }
#define LOCATE(first, second, third) LOCATE_FOUR(first, second, third, third)

kernel void copy(int count, Loops loops, TENSOR(y), TENSOR(x), int element_bytes) {
  LOCATE(y, x, x)
  STORE_BITS(y, at.x, LOAD_BITS(x, at.y));
}

// With `element_bytes` of 0, it chooses between real values.
kernel void choose(int count, Loops loops, TENSOR(y), TENSOR(condition), TENSOR(a), TENSOR(b),
                   int element_bytes) {
  LOCATE_FOUR(y, condition, a, b)
  bool first = ELEMENTS(uchar, condition)[at.y];
  if (element_bytes)
    STORE_BITS(y, at.x, first ? LOAD_BITS(a, at.z) : LOAD_BITS(b, at.w));
  else
    STORE(y, at.x, first ? LOAD(a, at.z) : LOAD(b, at.w));
}

bool is_float(int type) { return type == SCALAR_FLOAT32 || type == SCALAR_FLOAT16; }

kernel void cast(int count, Loops loops, TENSOR(y), TENSOR(x), int element_bytes, int to_bool) {
  LOCATE(y, x, x)
  long whole = is_float(x.type) ? convert_long_sat(LOAD(x, at.y)) : LOAD_INTEGER(x, at.y);
  float real = is_float(x.type) ? LOAD(x, at.y) : convert_float_rte(whole);
  if (is_float(y.type))
    STORE(y, at.x, real);
  else
    STORE_BITS(y, at.x, to_bool ? real != 0 : whole);
}

// Unsigned arithmetic wraps around, where signed is undefined.
ulong combine_integers(int op, long a, long b) {
  switch (op) {
    case OP_ADD: return (ulong)a + b;
    case OP_SUB: return (ulong)a - b;
    case OP_MUL: return (ulong)a * b;
    case OP_MAX: return max(a, b);
    case OP_MIN: return min(a, b);
    case OP_AND: return a & b;
    case OP_OR: return a | b;
    case OP_XOR: return a ^ b;
    case OP_EQUAL: return a == b;
    case OP_NOT_EQUAL: return a != b;
    case OP_LESS: return a < b;
    case OP_LESS_EQUAL: return a <= b;
    case OP_GREATER: return a > b;
  }
  return a >= b;
}

kernel void integers(int count, Loops loops, TENSOR(y), TENSOR(a), TENSOR(b), int op,
                     int element_bytes) {
  LOCATE(y, a, b)
  STORE_BITS(y, at.x, combine_integers(op, LOAD_INTEGER(a, at.y), LOAD_INTEGER(b, at.z)));
}

kernel void convert(int count, Loops loops, TENSOR(y), TENSOR(x)) {
  LOCATE(y, x, x)
  STORE(y, at.x, LOAD(x, at.y));
}

float sigmoid(float x) { return 1 / (1 + exp(-x)); }

float apply(int function, float x, float alpha, float beta) {
  switch (function) {
    case FUNCTION_ABS: return fabs(x);
    case FUNCTION_CEIL: return ceil(x);
    case FUNCTION_CLAMP: return bounded(x, alpha, beta);
    case FUNCTION_COS: return cos(x);
    case FUNCTION_ELU: return x > 0 ? x : alpha * expm1(x);
    case FUNCTION_ERF: return erf(x);
    case FUNCTION_EXP: return exp(x);
    case FUNCTION_FLOOR: return floor(x);
    case FUNCTION_GELU: return x * 0.5f * (1 + erf(x * M_SQRT1_2_F));
    case FUNCTION_GELU_TANH: return x * sigmoid(1.5957691216f * (x + 0.044715f * x * x * x));
    case FUNCTION_HARD_SIGMOID: return bounded(alpha * x + beta, 0, 1);
    case FUNCTION_HARD_SWISH: return x * bounded(x / 6 + 0.5f, 0, 1);
    case FUNCTION_LEAKY_RELU: return x > 0 ? x : alpha * x;
    case FUNCTION_LINEAR: return alpha * x + beta;
    case FUNCTION_LOG: return log(x);
    case FUNCTION_NEG: return -x;
    case FUNCTION_RECIPROCAL: return 1 / x;
    case FUNCTION_ROUND: return rint(x);
    case FUNCTION_RSQRT: return 1 / sqrt(x);
    case FUNCTION_SIGMOID: return sigmoid(x);
    case FUNCTION_SIGN: return x != x ? x : sign(x);
    case FUNCTION_SILU: return x * sigmoid(x);
    case FUNCTION_SIN: return sin(x);
    case FUNCTION_SOFTPLUS: return larger(x, 0) + log1p(exp(-fabs(x)));
    case FUNCTION_SQRT: return sqrt(x);
    case FUNCTION_SQUARE: return x * x;
    case FUNCTION_TANH: return tanh(x);
  }
  return NAN;
}

kernel void unary(int count, Loops loops, TENSOR(y), TENSOR(x), int function, float alpha,
                  float beta) {
  LOCATE(y, x, x)
  STORE(y, at.x, apply(function, LOAD(x, at.y), alpha, beta));
}

float combine(int op, float a, float b) {
  switch (op) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_DIV: return a / b;
    case OP_FLOOR_DIV: return floor(a / b) - (fma(-floor(a / b), b, a) * sign(b) < 0);
    case OP_MAX: return larger(a, b);
    case OP_MIN: return smaller(a, b);
    case OP_POW: return pow(a, b);
    case OP_SQUARED_DIFFERENCE: return (a - b) * (a - b);
    case OP_PRELU: return a > 0 ? a : a * b;
    case OP_EQUAL: return a == b;
    case OP_NOT_EQUAL: return a != b;
    case OP_LESS: return a < b;
    case OP_LESS_EQUAL: return a <= b;
    case OP_GREATER: return a > b;
    case OP_GREATER_EQUAL: return a >= b;
  }
  return NAN;
}

kernel void binary(int count, Loops loops, TENSOR(y), TENSOR(a), TENSOR(b), int op) {
  LOCATE(y, a, b)
  STORE(y, at.x, combine(op, LOAD(a, at.y), LOAD(b, at.z)));
}
