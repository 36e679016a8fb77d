// The steps of control flow.
#include "kernel.h"

namespace NNCLI_ISA {

NNCLI_KERNEL(jump, JumpArgs) {
  context.flow->jumps = bool(*context.at<uint8_t>(args.condition)) != args.expected;
}

NNCLI_KERNEL(expect, JumpArgs) {
  if (bool(*context.at<uint8_t>(args.condition)) != args.expected) context.fail();
}

NNCLI_KERNEL(next_iteration, IterationArgs) {
  const int64_t turn = ++*context.at<int64_t>(args.turn);
  context.flow->jumps = *context.at<uint8_t>(args.going) && turn < *context.at<int64_t>(args.limit);
  if (context.flow->jumps && --context.flow->iterations_left < 0) context.fail();
}

NNCLI_KERNEL(stack, StackArgs) {
  copy_bytes(context.at<uint8_t>(args.stack) + *context.at<int64_t>(args.turn) * args.bytes,
             context.at<uint8_t>(args.part), args.bytes);
}

}  // namespace NNCLI_ISA
