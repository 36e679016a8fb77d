// An elementwise program's operations, but for casts and the functions of float32.
#include "elementwise.h"

namespace NNCLI_ISA {
namespace {

double sigmoid(double x) { return 1 / (1 + __builtin_exp(-x)); }
double within(double x, double low, double high) { return lesser(high, greater(low, x)); }

double function_of(const Instruction& now, double x) {
  const double alpha = now.alpha, beta = now.beta;
  switch (now.function) {
    case Function::ABS: return __builtin_fabs(x);
    case Function::ACOS: return __builtin_acos(x);
    case Function::ACOSH: return __builtin_acosh(x);
    case Function::ASIN: return __builtin_asin(x);
    case Function::ASINH: return __builtin_asinh(x);
    case Function::ATAN: return __builtin_atan(x);
    case Function::ATANH: return __builtin_atanh(x);
    case Function::CEIL: return __builtin_ceil(x);
    case Function::CLAMP: return within(x, alpha, beta);
    case Function::COS: return __builtin_cos(x);
    case Function::COSH: return __builtin_cosh(x);
    case Function::ELU: return x > 0 ? x : alpha * __builtin_expm1(x);
    case Function::ERF: return __builtin_erf(x);
    case Function::EXP: return __builtin_exp(x);
    case Function::EXPM1: return __builtin_expm1(x);
    case Function::FLOOR: return __builtin_floor(x);
    case Function::GELU: return x * 0.5 * (1 + __builtin_erf(x * 0.7071067811865476));
    case Function::GELU_TANH: return x * sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x));
    case Function::HARD_SIGMOID: return within(alpha * x + beta, 0, 1);
    case Function::HARD_SWISH: return x * within(x / 6 + 0.5, 0, 1);
    case Function::IMAG: return 0;
    case Function::LEAKY_RELU: return x > 0 ? x : alpha * x;
    case Function::LINEAR: return alpha * x + beta;
    case Function::LOG: return __builtin_log(x);
    case Function::LOG1P: return __builtin_log1p(x);
    case Function::NEG: return -x;
    case Function::RECIPROCAL: return 1 / x;
    case Function::ROUND: return __builtin_rint(x);
    case Function::RSQRT: return 1 / __builtin_sqrt(x);
    case Function::SIGMOID: return sigmoid(x);
    case Function::SIGN: return x > 0 ? 1 : x < 0 ? -1 : x;
    case Function::SILU: return x * sigmoid(x);
    case Function::SIN: return __builtin_sin(x);
    case Function::SINH: return __builtin_sinh(x);
    case Function::SOFTPLUS:
      return greater(0.0, x) + __builtin_log1p(__builtin_exp(-__builtin_fabs(x)));
    case Function::SQRT: return __builtin_sqrt(x);
    case Function::SQUARE: return x * x;
    case Function::TAN: return __builtin_tan(x);
    case Function::TANH: return __builtin_tanh(x);
    default: return x;
  }
}

template <class T>
void unary_floats(const Instruction& now, const Operands& on) {
  if (now.function == Function::IS_NAN)
    return map_one<T>(on, [](T x) -> uint8_t { return x != x; });
  if (now.function == Function::IS_INF)
    return map_one<T>(on, [](T x) -> uint8_t { return (x == kInfinity) | (x == -kInfinity); });
  if constexpr (sizeof(T) == 4)
    activate({now.function, float(now.alpha), float(now.beta)}, static_cast<float*>(on.y),
             static_cast<const float*>(on.a), 1, on.count, 0);
  else
    map_one<T>(on, [&](T x) { return function_of(now, x); });
}

template <class T>
void unary_integers(const Instruction& now, const Operands& on) {
  const T low = now.low, high = now.high, flipped = now.type == Type::BOOL ? 1 : ~T();
  switch (now.function) {
    case Function::ABS: return map_one<T>(on, [](T x) -> T { return x > 0 ? x : -wrapping(x); });
    case Function::NEG: return map_one<T>(on, [](T x) -> T { return -wrapping(x); });
    case Function::NOT: return map_one<T>(on, [=](T x) -> T { return x ^ flipped; });
    case Function::SIGN: return map_one<T>(on, [](T x) -> T { return x > 0 ? 1 : x ? -1 : 0; });
    case Function::SQUARE:
      return map_one<T>(on, [](T x) -> T { return wrapping(x) * wrapping(x); });
    default: return map_one<T>(on, [=](T x) { return lesser(high, greater(low, x)); });
  }
}

template <class T>
T power(T base, T exponent) {
  if (std::is_signed_v<T> && exponent < T())
    return base == 1 || base == T(-1) ? (exponent % 2 ? base : 1) : 0;
  auto result = wrapping(T(1));
  for (auto factor = wrapping(base); exponent; exponent /= 2, factor *= factor)
    if (exponent % 2) result *= factor;
  return result;
}

template <class T>
bool divide(Op op, const Operands& on) {
  const bool floors = op == Op::FLOOR_DIV || op == Op::FLOOR_MOD;
  const bool wants_rest = op == Op::FLOOR_MOD || op == Op::TRUNCATE_MOD;
  bool valid = true;
  map<T>(on, [&](T a, T b) -> T {
    valid &= b != 0;
    // The least number over -1 would trap.
    if (!b || (std::is_signed_v<T> && b == T(-1))) return wants_rest ? 0 : -wrapping(a);
    const T quotient = a / b, rest = a % b;
    const bool lower = floors && rest && (rest > 0) != (b > 0);
    return wants_rest ? rest + (lower ? b : 0) : quotient - lower;
  });
  return valid;
}

template <class T>
bool binary_integers(Op op, const Operands& on) {
  constexpr unsigned kBits = 8 * sizeof(T);
  switch (op) {
    case Op::AND: map<T>(on, [](T a, T b) -> T { return a & b; }); break;
    case Op::OR: map<T>(on, [](T a, T b) -> T { return a | b; }); break;
    case Op::XOR: map<T>(on, [](T a, T b) -> T { return a ^ b; }); break;
    case Op::POW: map<T>(on, power<T>); break;
    case Op::SHIFT_LEFT:
      map<T>(on, [](T a, T b) -> T { return wrapping(b) < kBits ? wrapping(a) << b : 0; });
      break;
    case Op::SHIFT_RIGHT:
      map<T>(on,
             [](T a, T b) -> T { return wrapping(b) < kBits ? a >> b : a >> (kBits - 1) >> 1; });
      break;
    default: return divide<T>(op, on);
  }
  return true;
}

template <class T>
void binary_floats(const Instruction& now, const Operands& on) {
  if (now.op == Op::POW && now.other_type == Type::INT64)  // a float may not hold its parity
    return map<T, int64_t>(on, [](T a, int64_t b) -> T {
      const double size = __builtin_pow(__builtin_fabs(a), b);
      return b % 2 ? __builtin_copysign(size, a) : size;
    });
  switch (now.op) {
    case Op::DIV: return map<T>(on, [](T a, T b) { return a / b; });
    case Op::POW:
      return map<T>(on, [](T a, T b) -> T {
        return sizeof(T) == 4 ? __builtin_powf(a, b) : __builtin_pow(a, b);
      });
    case Op::ATAN2: return map<T>(on, [](T a, T b) -> T { return __builtin_atan2(a, b); });
    case Op::FLOOR_DIV:
      return map<T>(on, [](T a, T b) -> T { return __builtin_floor(double(a) / b); });
    default:
      return map<T>(on, [floors = now.op == Op::FLOOR_MOD](T a, T b) -> T {
        const T rest = __builtin_fmod(a, b);
        return floors && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
      });
  }
}

template <class T>
bool binary_as(const Instruction& now, Operands on) {
  if (now.op == Op::GREATER || now.op == Op::GREATER_EQUAL) on = {on.y, on.b, on.a, on.c, on.count};
  switch (now.op) {
    case Op::ADD:
    case Op::SUB:
    case Op::MUL:
    case Op::MAX:
    case Op::MIN: with_combination<T>(now.op, [&](auto function) { map<T>(on, function); }); break;
    case Op::SQUARED_DIFFERENCE:
      map<T>(on, [](T a, T b) -> T {
        return (wrapping(a) - wrapping(b)) * (wrapping(a) - wrapping(b));
      });
      break;
    case Op::PRELU:
      map<T>(on, [](T a, T b) -> T { return a > 0 ? a : T(wrapping(a) * wrapping(b)); });
      break;
    case Op::EQUAL: map<T>(on, [](T a, T b) -> uint8_t { return a == b; }); break;
    case Op::NOT_EQUAL: map<T>(on, [](T a, T b) -> uint8_t { return a != b; }); break;
    case Op::LESS:
    case Op::GREATER: map<T>(on, [](T a, T b) -> uint8_t { return a < b; }); break;
    case Op::LESS_EQUAL:
    case Op::GREATER_EQUAL: map<T>(on, [](T a, T b) -> uint8_t { return a <= b; }); break;
    default:
      if constexpr (std::is_integral_v<T>)
        return binary_integers<T>(now.op, on);
      else
        binary_floats<T>(now, on);
  }
  return true;
}

template <class T>
void choose(const Operands& on) {
  T* __restrict y = static_cast<T*>(on.y);
  const uint8_t* __restrict when = static_cast<const uint8_t*>(on.a);
  const T* __restrict b = static_cast<const T*>(on.b), * __restrict c = static_cast<const T*>(on.c);
  for (int64_t i = 0, count = on.count; i < count; ++i) {
    const T then = b[i], otherwise = c[i];
    y[i] = when[i] ? then : otherwise;
  }
}

}  // namespace

void unary(const Instruction& now, const Operands& on) {
  with_type(now.type, [&](auto zero) {
    if constexpr (std::is_integral_v<decltype(zero)>)
      unary_integers<decltype(zero)>(now, on);
    else
      unary_floats<decltype(zero)>(now, on);
  });
}

bool binary(const Instruction& now, const Operands& on) {
  return with_type(now.type, [&](auto zero) { return binary_as<decltype(zero)>(now, on); });
}

void select(Type type, const Operands& on) {
  with_width(bytes_of(type), [&](auto zero) { choose<decltype(zero)>(on); });
}

}  // namespace NNCLI_ISA
