// Lists this instruction set's kernels by name.
//
// All of it is constant data, since no code compiled for the set may run before the processor is
// known to have it.
#include "gemm.h"

// kernels.inc has an entry for each NNCLI_KERNEL.
#define NNCLI_ENTRY(space, name, Args)          \
  namespace space {                             \
  void name(const void*, const Context&, Tile); \
  }
#include "kernels.inc"
#undef NNCLI_ENTRY

namespace NNCLI_ISA {

#define NNCLI_ENTRY(space, name, Args) {#name, #Args, space::name},
constexpr NamedKernel kKernels[] = {
#include "kernels.inc"
    {}};

extern constexpr InstructionSet kInstructionSet = {
    NNCLI_ISA_NAME,
    kLanes,
    kWideWeights,
    kHasSafeQuads,
    kTermsInLane,
    kByteShift,
    kBfloatTerms,
    kNibbleRows,
    kNibbleVectors,
    {0, float_rows(1), float_rows(2), float_rows(3), float_rows(4)},
    {0, byte_rows(1), byte_rows(2), byte_rows(3), byte_rows(4)},
    kKernels,
};

}  // namespace NNCLI_ISA
