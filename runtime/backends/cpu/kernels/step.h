// How the native loop calls a kernel. The build writes arguments.h, with what each one takes.
#pragma once

#include <cstdint>

namespace nncli {

// A place in one of a run's buffers. Slot 0 starts at address 0, for constants.
struct Ref {
  int64_t slot, offset;
};

// What a step of control flow, which has one tile, tells the native loop.
struct Flow {
  bool jumps;  // go on at the step's target
  int64_t iterations_left;
};

struct Fault {
  int32_t raised;
  int64_t number;  // for its message
};

struct Context {
  char* const* slots;
  char* scratch;  // this thread's own
  Fault* fault;
  Flow* flow;

  // Ends the run, as for an index that is out of range. The step's label has the message.
  __attribute__((always_inline)) void fail(int64_t number = 0) const {
    if (!__atomic_exchange_n(&fault->raised, 1, __ATOMIC_RELAXED)) fault->number = number;
  }

  template <class T>
  __attribute__((always_inline)) T* at(Ref ref) const {
    return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(slots[ref.slot]) + ref.offset);
  }
};

// One of the equal parts that a step's work is cut into.
struct Tile {
  int64_t index, count;
};

using Kernel = void (*)(const void* args, const Context&, Tile);
struct NamedKernel {
  const char *name, *args;
  Kernel kernel;
};

constexpr int kMaxVectors = 4;

struct InstructionSet {
  const char* name;
  int lanes;
  bool wide_weights;                // 8-bit weights are packed as 16-bit numbers
  bool has_safe_quads;              // but may stay bytes if formats/saturation.py splits them
  int byte_terms;                   // the byte products that one instruction adds to a lane
  int byte_shift;                   // what those products take off each input byte
  int bfloat_terms;                 // as byte_terms, if the processor has them; or 0
  int nibble_rows, nibble_vectors;  // of a tile with 4-bit weights
  // The rows of a tile, for panels of 1 to kMaxVectors vectors; 0 if there is no such tile.
  int float_rows[kMaxVectors + 1], byte_rows[kMaxVectors + 1];
  const NamedKernel* kernels;  // ends with a null name
};

}  // namespace nncli
