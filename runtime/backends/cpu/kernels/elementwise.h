// Declares the operations of an elementwise program, and the helpers that dispatch on a dtype.
//
// Every operand is a dense array, and the output overlaps no input.
#pragma once

#include <type_traits>

#include "kernel.h"

namespace NNCLI_ISA {

struct Operands {
  void* y;
  const void *a, *b, *c;
  int64_t count;
};

// Computes y = function(a, b), as a plain loop for the compiler to vectorize.
template <class A, class B = A, class F>
NNCLI_INLINE void map(const Operands& operands, F function) {
  using Y = decltype(function(A(), B()));
  Y* __restrict y = static_cast<Y*>(operands.y);
  const A* __restrict a = static_cast<const A*>(operands.a);
  const B* __restrict b = static_cast<const B*>(operands.b);
  for (int64_t i = 0, count = operands.count; i < count; ++i) y[i] = function(a[i], b[i]);
}

template <class A, class F>
NNCLI_INLINE void map_one(const Operands& operands, F function) {
  using Y = decltype(function(A()));
  Y* __restrict y = static_cast<Y*>(operands.y);
  const A* __restrict a = static_cast<const A*>(operands.a);
  for (int64_t i = 0, count = operands.count; i < count; ++i) y[i] = function(a[i]);
}

// Calls body(T()) for one of the dtypes that arithmetic is done in. Booleans are uint8.
template <class Body>
NNCLI_INLINE auto with_type(Type type, Body body) {
  switch (type) {
    case Type::FLOAT32: return body(float());
    case Type::FLOAT64: return body(double());
    case Type::INT32: return body(int32_t());
    case Type::INT64: return body(int64_t());
    case Type::UINT64: return body(uint64_t());
    default: return body(uint8_t());
  }
}

// Converts an integer to unsigned, so that its arithmetic wraps. A float stays as it is.
template <class T>
NNCLI_INLINE auto wrapping(T x) {
  if constexpr (std::is_integral_v<T>)
    return std::make_unsigned_t<T>(x);
  else
    return x;
}

// Calls body(function) for an operation that reductions and scatters use. NaN propagates.
template <class T, class Body>
NNCLI_INLINE void with_combination(Op op, Body body) {
  switch (op) {
    case Op::ADD: return body([](T a, T b) -> T { return wrapping(a) + wrapping(b); });
    case Op::SUB: return body([](T a, T b) -> T { return wrapping(a) - wrapping(b); });
    case Op::MUL: return body([](T a, T b) -> T { return wrapping(a) * wrapping(b); });
    case Op::MAX: return body([](T a, T b) -> T { return a != a ? a : greater(a, b); });
    default: return body([](T a, T b) -> T { return a != a ? a : lesser(a, b); });
  }
}

// These are in arithmetic.cpp. `binary` returns false if it divides an integer by zero.
void unary(const Instruction&, const Operands&);
bool binary(const Instruction&, const Operands&);
void select(Type, const Operands&);

// This is in cast.cpp.
void cast(Type from, Type to, const Operands&);

}  // namespace NNCLI_ISA
