// Where the compiler has put each field of the kernels' arguments.
#pragma once

#include <cstddef>

#include "arguments.h"

namespace nncli {

// As native/declare.py describes it. An array has a length, and an array of arrays two.
struct Field {
  const char *owner, *name, *target;
  char letter;
  int64_t owner_bytes, offset, bytes, outer, inner;
};

#define NNCLI_FIELD(Owner, name, letter, target, outer, inner)                               \
  {#Owner, #name, target, letter, sizeof(Owner), offsetof(Owner, name), sizeof(Owner::name), \
   outer,  inner},
constexpr Field kFields[] = {
#include "fields.inc"
    {}};

}  // namespace nncli
