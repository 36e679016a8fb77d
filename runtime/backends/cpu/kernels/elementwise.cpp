// Interprets an elementwise program over blocks that stay in the L1 cache.
//
// An input that is dense within a block is read in place. Any other is first copied into its
// register, so that the operations themselves only ever see dense arrays.
#include "elementwise.h"

#include "dense_blocks.h"

namespace NNCLI_ISA {
namespace {

char* register_memory(const Context& context, int index) {
  return context.scratch + index * kRegisterBytes;
}

void run(const ProgramArgs& args, const Context& context, const void** registers, void* y,
         int64_t count) {
  for (int at = 0; at < args.instruction_count; ++at) {
    const Instruction& instruction = args.instructions[at];
    void* target =
        at == args.instruction_count - 1 ? y : register_memory(context, instruction.target);
    const Operands operands{target, registers[instruction.a], registers[instruction.b],
                            registers[instruction.c], count};
    switch (instruction.operation) {
      case Opcode::UNARY: unary(instruction, operands); break;
      case Opcode::SELECT: select(instruction.type, operands); break;
      case Opcode::CAST: cast(instruction.type, instruction.other_type, operands); break;
      case Opcode::DEQUANTIZE:
        dequantize_values(static_cast<float*>(target), static_cast<const uint8_t*>(operands.a),
                          count, instruction.alpha, instruction.beta);
        break;
      case Opcode::QUANTIZE:
        quantize_values(static_cast<uint8_t*>(target), static_cast<const float*>(operands.a), count,
                        instruction.alpha, {int32_t(instruction.beta), 0, 255});
        break;
      case Opcode::BINARY:
        if (!binary(instruction, operands)) return context.fail();
    }
    registers[instruction.target] = target;
  }
}

}  // namespace

NNCLI_KERNEL(elementwise, ProgramArgs) {
  for_dense_blocks(args.loops, args.operands, args.element_bytes, args.input_count, context.scratch,
                   kRegisterBytes, context, tile,
                   [&](void* y, const void** registers, int64_t count) {
                     run(args, context, registers, y, count);
                   });
}

}  // namespace NNCLI_ISA
