// Implements an elementwise program's operations, except casts and float32 activations.
//
// Each is a plain loop, instantiated for each dtype, which the compiler vectorizes. Integers wrap
// on overflow, and the cases that C++ leaves undefined, such as an oversized shift, get the
// reference backend's result.
#include "elementwise.h"

namespace NNCLI_ISA {
namespace {

double sigmoid(double x) { return 1 / (1 + __builtin_exp(-x)); }
double clamp_double(double x, double low, double high) { return lesser(high, greater(low, x)); }

double unary_double(const Instruction& instruction, double x) {
  const double alpha = instruction.alpha, beta = instruction.beta;
  switch (instruction.function) {
    case Function::ABS: return __builtin_fabs(x);
    case Function::ACOS: return __builtin_acos(x);
    case Function::ACOSH: return __builtin_acosh(x);
    case Function::ASIN: return __builtin_asin(x);
    case Function::ASINH: return __builtin_asinh(x);
    case Function::ATAN: return __builtin_atan(x);
    case Function::ATANH: return __builtin_atanh(x);
    case Function::CEIL: return __builtin_ceil(x);
    case Function::CLAMP: return clamp_double(x, alpha, beta);
    case Function::COS: return __builtin_cos(x);
    case Function::COSH: return __builtin_cosh(x);
    case Function::ELU: return x > 0 ? x : alpha * __builtin_expm1(x);
    case Function::ERF: return __builtin_erf(x);
    case Function::EXP: return __builtin_exp(x);
    case Function::EXPM1: return __builtin_expm1(x);
    case Function::FLOOR: return __builtin_floor(x);
    case Function::GELU: return x * 0.5 * (1 + __builtin_erf(x * 0.7071067811865476));
    case Function::GELU_TANH: return x * sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x));
    case Function::HARD_SIGMOID: return clamp_double(alpha * x + beta, 0, 1);
    case Function::HARD_SWISH: return x * clamp_double(x / 6 + 0.5, 0, 1);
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
void unary_floats(const Instruction& instruction, const Operands& operands) {
  if (instruction.function == Function::IS_NAN)
    return map_one<T>(operands, [](T x) -> uint8_t { return x != x; });
  if (instruction.function == Function::IS_INF)
    return map_one<T>(operands,
                      [](T x) -> uint8_t { return (x == kInfinity) | (x == -kInfinity); });
  if constexpr (sizeof(T) == 4)
    activate({instruction.function, float(instruction.alpha), float(instruction.beta)},
             static_cast<float*>(operands.y), static_cast<const float*>(operands.a), 1,
             operands.count, 0);
  else
    map_one<T>(operands, [&](T x) { return unary_double(instruction, x); });
}

template <class T>
void unary_integers(const Instruction& instruction, const Operands& operands) {
  const T low = instruction.low, high = instruction.high,
          flipped = instruction.type == Type::BOOL ? 1 : ~T();
  switch (instruction.function) {
    case Function::ABS:
      return map_one<T>(operands, [](T x) -> T { return x > 0 ? x : -wrapping(x); });
    case Function::NEG: return map_one<T>(operands, [](T x) -> T { return -wrapping(x); });
    case Function::NOT: return map_one<T>(operands, [=](T x) -> T { return x ^ flipped; });
    case Function::SIGN:
      return map_one<T>(operands, [](T x) -> T { return x > 0 ? 1 : x ? -1 : 0; });
    case Function::SQUARE:
      return map_one<T>(operands, [](T x) -> T { return wrapping(x) * wrapping(x); });
    default: return map_one<T>(operands, [=](T x) { return lesser(high, greater(low, x)); });
  }
}

// Raises to a power by squaring. A negative exponent truncates the result toward zero.
template <class T>
T power(T base, T exponent) {
  if (std::is_signed_v<T> && exponent < T())
    return base == 1 || base == T(-1) ? (exponent % 2 ? base : 1) : 0;
  auto result = wrapping(T(1));
  for (auto factor = wrapping(base); exponent; exponent /= 2, factor *= factor)
    if (exponent % 2) result *= factor;
  return result;
}

// Computes a quotient or a remainder, and returns false if any divisor is zero.
template <class T>
bool divide(Op op, const Operands& operands) {
  const bool floors = op == Op::FLOOR_DIV || op == Op::FLOOR_MOD;
  const bool wants_remainder = op == Op::FLOOR_MOD || op == Op::TRUNCATE_MOD;
  bool valid = true;
  map<T>(operands, [&](T a, T b) -> T {
    valid &= b != 0;
    // Dividing the minimum by -1 would trap.
    if (!b || (std::is_signed_v<T> && b == T(-1))) return wants_remainder ? 0 : -wrapping(a);
    const T quotient = a / b, remainder = a % b;
    const bool rounds_down = floors && remainder && (remainder > 0) != (b > 0);
    return wants_remainder ? remainder + (rounds_down ? b : 0) : quotient - rounds_down;
  });
  return valid;
}

template <class T>
bool binary_integers(Op op, const Operands& operands) {
  constexpr unsigned kBits = 8 * sizeof(T);
  switch (op) {
    case Op::AND: map<T>(operands, [](T a, T b) -> T { return a & b; }); break;
    case Op::OR: map<T>(operands, [](T a, T b) -> T { return a | b; }); break;
    case Op::XOR: map<T>(operands, [](T a, T b) -> T { return a ^ b; }); break;
    case Op::POW: map<T>(operands, power<T>); break;
    case Op::SHIFT_LEFT:
      map<T>(operands, [](T a, T b) -> T { return wrapping(b) < kBits ? wrapping(a) << b : 0; });
      break;
    case Op::SHIFT_RIGHT:
      map<T>(operands,
             [](T a, T b) -> T { return wrapping(b) < kBits ? a >> b : a >> (kBits - 1) >> 1; });
      break;
    default: return divide<T>(op, operands);
  }
  return true;
}

template <class T>
void binary_floats(const Instruction& instruction, const Operands& operands) {
  // An integer exponent stays one, since a float may be too coarse to keep its parity.
  if (instruction.op == Op::POW && instruction.other_type == Type::INT64)
    return map<T, int64_t>(operands, [](T a, int64_t b) -> T {
      const double magnitude = __builtin_pow(__builtin_fabs(a), b);
      return b % 2 ? __builtin_copysign(magnitude, a) : magnitude;
    });
  switch (instruction.op) {
    case Op::DIV: return map<T>(operands, [](T a, T b) { return a / b; });
    case Op::POW:
      return map<T>(operands, [](T a, T b) -> T {
        return sizeof(T) == 4 ? __builtin_powf(a, b) : __builtin_pow(a, b);
      });
    case Op::ATAN2: return map<T>(operands, [](T a, T b) -> T { return __builtin_atan2(a, b); });
    case Op::FLOOR_DIV:
      return map<T>(operands, [](T a, T b) -> T { return __builtin_floor(double(a) / b); });
    default:
      return map<T>(operands, [floors = instruction.op == Op::FLOOR_MOD](T a, T b) -> T {
        const T remainder = __builtin_fmod(a, b);
        return floors && remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
      });
  }
}

template <class T>
bool binary_as(const Instruction& instruction, Operands operands) {
  // Swapping the operands lets "greater" share the loops of "less".
  if (instruction.op == Op::GREATER || instruction.op == Op::GREATER_EQUAL)
    operands = {operands.y, operands.b, operands.a, operands.c, operands.count};
  switch (instruction.op) {
    case Op::ADD:
    case Op::SUB:
    case Op::MUL:
    case Op::MAX:
    case Op::MIN:
      with_combination<T>(instruction.op, [&](auto function) { map<T>(operands, function); });
      break;
    case Op::SQUARED_DIFFERENCE:
      map<T>(operands, [](T a, T b) -> T {
        return (wrapping(a) - wrapping(b)) * (wrapping(a) - wrapping(b));
      });
      break;
    case Op::PRELU:
      map<T>(operands, [](T a, T b) -> T { return a > 0 ? a : T(wrapping(a) * wrapping(b)); });
      break;
    case Op::EQUAL: map<T>(operands, [](T a, T b) -> uint8_t { return a == b; }); break;
    case Op::NOT_EQUAL: map<T>(operands, [](T a, T b) -> uint8_t { return a != b; }); break;
    case Op::LESS:
    case Op::GREATER: map<T>(operands, [](T a, T b) -> uint8_t { return a < b; }); break;
    case Op::LESS_EQUAL:
    case Op::GREATER_EQUAL: map<T>(operands, [](T a, T b) -> uint8_t { return a <= b; }); break;
    default:
      if constexpr (std::is_integral_v<T>)
        return binary_integers<T>(instruction.op, operands);
      else
        binary_floats<T>(instruction, operands);
  }
  return true;
}

template <class T>
void select_as(const Operands& operands) {
  T* __restrict y = static_cast<T*>(operands.y);
  const uint8_t* __restrict when = static_cast<const uint8_t*>(operands.a);
  const T* __restrict b = static_cast<const T*>(operands.b);
  const T* __restrict c = static_cast<const T*>(operands.c);
  for (int64_t i = 0, count = operands.count; i < count; ++i) {
    const T then = b[i], otherwise = c[i];
    y[i] = when[i] ? then : otherwise;
  }
}

}  // namespace

void unary(const Instruction& instruction, const Operands& operands) {
  with_type(instruction.type, [&](auto zero) {
    if constexpr (std::is_integral_v<decltype(zero)>)
      unary_integers<decltype(zero)>(instruction, operands);
    else
      unary_floats<decltype(zero)>(instruction, operands);
  });
}

bool binary(const Instruction& instruction, const Operands& operands) {
  return with_type(instruction.type,
                   [&](auto zero) { return binary_as<decltype(zero)>(instruction, operands); });
}

void select(Type type, const Operands& operands) {
  with_width(bytes_of(type), [&](auto zero) { select_as<decltype(zero)>(operands); });
}

}  // namespace NNCLI_ISA
