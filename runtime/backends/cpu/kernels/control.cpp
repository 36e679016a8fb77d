// The steps of inlined control flow. They set `jumps`, and the executor then follows their target.
#include "kernel.h"

namespace NNCLI_ISA {

NNCLI_KERNEL(jump, JumpArgs) {
  context.flow->jumps = bool(*context.at<uint8_t>(args.condition)) != args.expected;
}

NNCLI_KERNEL(expect, JumpArgs) {
  if (bool(*context.at<uint8_t>(args.condition)) != args.expected) context.fail();
}

NNCLI_KERNEL(next_iteration, IterationArgs) {
  const int64_t iteration = ++*context.at<int64_t>(args.iteration);
  context.flow->jumps =
      *context.at<uint8_t>(args.goes_on) && iteration < *context.at<int64_t>(args.trip_count);
  if (context.flow->jumps && --context.flow->iterations_left < 0) context.fail();
}

NNCLI_KERNEL(stack, StackArgs) {
  copy_bytes(context.at<uint8_t>(args.stack) + *context.at<int64_t>(args.iteration) * args.bytes,
             context.at<uint8_t>(args.part), args.bytes);
}

}  // namespace NNCLI_ISA
