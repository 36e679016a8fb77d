// Records where the compiler has put each field of the kernels' arguments, so that the executor can
// write them without assuming a layout.
#pragma once

#include <cstddef>

#include "arguments.h"

namespace nncli {

// `letter` and `target` are those of native/declare.py. An array has the length `outer`, and an
// array of arrays has `inner` too.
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
