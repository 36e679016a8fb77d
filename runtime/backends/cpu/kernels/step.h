// Defines the interface between the native loop and the kernels.
//
// It is the same for every instruction set. Each kernel's own arguments are in arguments.h, which
// the build generates from the Python structs.
#pragma once

#include <cstdint>

namespace nncli {

// A Ref is an offset into one of a run's buffers, so that a plan holds no address of the arena.
// Slot 0 starts at address 0, and serves constants.
struct Ref {
  int64_t slot, offset;
};

// A step of control flow, which always has one tile, steers the native loop through this.
struct Flow {
  bool jumps;  // If it is set, the run goes on at the step's target.
  int64_t iterations_left;
};

struct Fault {
  int32_t raised;
  int64_t number;  // This goes into the step's error message.
};

struct Context {
  char* const* slots;
  char* scratch;  // Each thread has its own.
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

  // Returns an array in scratch, at an offset that the workload's ScratchLayout gave.
  template <class T>
  __attribute__((always_inline)) T* scratch_at(int64_t offset) const {
    return reinterpret_cast<T*>(scratch + offset);
  }
};

// A tile is one of the equal parts that a step's work is cut into.
struct Tile {
  int64_t index, count;
};

using Kernel = void (*)(const void* args, const Context&, Tile);
struct NamedKernel {
  const char *name, *args;
  Kernel kernel;
};

constexpr int kMaxVectors = 4;

// This tells Python how to pack weights for an instruction set, and lists its kernels.
struct InstructionSet {
  const char* name;
  int lanes;
  // If it is set, 8-bit weights are widened to 16 bits when they are packed.
  bool wide_weights;
  // If it is set, they may stay 8-bit once formats/saturation.py has split the large ones.
  bool has_safe_quads;
  // One instruction adds this many 8-bit products to a lane.
  int byte_terms;
  // Those products subtract this from each input value.
  int byte_shift;
  // One instruction adds this many bfloat16 products to a lane, if the processor has it, or 0.
  int bfloat_terms;
  // These are the rows and the vectors of the microkernel for 4-bit weights.
  int nibble_rows, nibble_vectors;
  // These are the microkernel's rows for panels of 1 to kMaxVectors vectors, or 0 if there is none.
  int float_rows[kMaxVectors + 1], byte_rows[kMaxVectors + 1];
  // The list ends with a null name.
  const NamedKernel* kernels;
};

}  // namespace nncli
