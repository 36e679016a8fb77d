// Runs a program over blocks that stay in the first level of the cache. An input that is dense
// within a block is read where it is, and any other is first copied into its register.
#include "elementwise.h"

namespace NNCLI_ISA {
namespace {

// Where a register's block came from. A broadcast input is the same for many blocks.
struct Origin {
  const char* start = nullptr;
  int64_t rows, columns;
};

char* own_memory(const Context& context, int index) {
  return context.scratch + index * 8 * kRegisterLength;
}

void run(const ProgramArgs& args, const Context& context, const void** registers, void* y,
         int64_t count) {
  for (int at = 0; at < args.instruction_count; ++at) {
    const Instruction& now = args.instructions[at];
    void* target = at == args.instruction_count - 1 ? y : own_memory(context, now.target);
    const Operands on{target, registers[now.a], registers[now.b], registers[now.c], count};
    switch (now.operation) {
      case Opcode::UNARY: unary(now, on); break;
      case Opcode::SELECT: select(now.type, on); break;
      case Opcode::CAST: cast(now.type, now.other_type, on); break;
      case Opcode::DECODE:
        decode(static_cast<float*>(target), static_cast<const uint8_t*>(on.a), count, now.alpha,
               now.beta);
        break;
      case Opcode::ENCODE:
        encode(static_cast<uint8_t*>(target), static_cast<const float*>(on.a), count, now.alpha,
               {int32_t(now.beta), 0, 255});
        break;
      case Opcode::BINARY:
        if (!binary(now, on)) return context.fail();
    }
    registers[now.target] = target;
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
          registers[i - 1] = dense ? from : own_memory(context, i - 1);
          Origin& held = origins[i];
          if (dense || (held.start == from && held.rows >= rows && held.columns == columns))
            continue;
          copy_block(args.element_bytes[i], own_memory(context, i - 1), from, rows, columns, down,
                     across);
          held = {from, rows, columns};
        }
        run(args, context, registers, start(0), rows * columns);
      }
    }
  });
}

}  // namespace NNCLI_ISA
