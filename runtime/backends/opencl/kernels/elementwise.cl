// One work item for each element of the output, on tensors with any strides.

typedef struct {
  int rank, sizes[RANK];
} Loops;

// Declares `at`, whose x, y and z are this work item's positions in the three tensors.
#define LOCATE(first, second, third)                                                           \
  int index = get_global_id(0);                                                                \
  if (index >= count) return;                                                                  \
  int3 at = 0;                                                                                 \
  for (int axis = loops.rank - 1; axis >= 0; axis--) {                                         \
    int coordinate = axis ? next_coordinate(&index, loops.sizes[axis]) : index;                \
    at += coordinate * (int3)(first.strides[axis], second.strides[axis], third.strides[axis]); \
  }

kernel void copy(int count, Loops loops, TENSOR(y), TENSOR(x), int element_bytes) {
  LOCATE(y, x, x)
  switch (element_bytes) {
    case 1: ELEMENTS(uchar, y)[at.x] = ELEMENTS(uchar, x)[at.y]; break;
    case 2: ELEMENTS(ushort, y)[at.x] = ELEMENTS(ushort, x)[at.y]; break;
    case 4: ELEMENTS(uint, y)[at.x] = ELEMENTS(uint, x)[at.y]; break;
    default: ELEMENTS(uint2, y)[at.x] = ELEMENTS(uint2, x)[at.y];
  }
}

kernel void recode(int count, Loops loops, TENSOR(y), TENSOR(x)) {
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
