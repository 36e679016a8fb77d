// Interprets an elementwise program over blocks that stay in the L1 cache.
//
// An input that is dense within a block is read in place. Any other is first copied into its
// register, so that the operations themselves only ever see dense arrays.
#include "elementwise.h"

namespace NNCLI_ISA {
namespace {

// This records where a register's block was copied from. A broadcast input is the same for many
// blocks, and so is copied only once.
struct Origin {
  const char* start = nullptr;
  int64_t rows, columns;
};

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
  const void* registers[kMaxRegisters];
  Origin origins[kMaxOperands];
  for_sheets(args.loops, tile, [&](const Sheet& sheet) {
    const bool whole_rows = sheet.rows == 1 || sheet.row_strides[0] == sheet.columns;
    const int64_t height = whole_rows ? greater<int64_t>(kRegisterLength / sheet.columns, 1) : 1;
    for (int64_t row = 0; row < sheet.rows; row += height) {
      for (int64_t column = 0; column < sheet.columns; column += kRegisterLength) {
        const int64_t rows = lesser(height, sheet.rows - row);
        const int64_t columns = lesser<int64_t>(kRegisterLength, sheet.columns - column);
        const auto start = [&](int i) {
          const int64_t at = row * sheet.row_strides[i] + column * sheet.column_strides[i];
          return context.at<char>(args.operands[i]) +
                 (sheet.offsets[i] + at) * args.element_bytes[i];
        };
        for (int i = 1; i <= args.input_count; ++i) {
          const int64_t down = sheet.row_strides[i], across = sheet.column_strides[i];
          const char* from = start(i);
          const bool dense = (across == 1 || columns == 1) && (rows == 1 || down == columns);
          registers[i - 1] = dense ? from : register_memory(context, i - 1);
          Origin& origin = origins[i];
          if (dense || (origin.start == from && origin.rows >= rows && origin.columns == columns))
            continue;
          copy_block(args.element_bytes[i], register_memory(context, i - 1), from, rows, columns,
                     down, across);
          origin = {from, rows, columns};
        }
        run(args, context, registers, start(0), rows * columns);
      }
    }
  });
}

}  // namespace NNCLI_ISA
