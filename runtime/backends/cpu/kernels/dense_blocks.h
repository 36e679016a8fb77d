// Cuts the loops of an elementwise step into blocks in which every operand is a dense array.
//
// A block has at most kRegisterLength elements, and spans several rows if they are short. An input
// that is dense within it is read in place, and any other is first copied.
#pragma once

#include "kernel.h"

namespace NNCLI_ISA {

// This records where a block was copied from. A broadcast input is the same for many blocks, and so
// is copied only once.
struct BlockOrigin {
  const char* start = nullptr;
  int64_t rows, columns;
};

// Calls body(output, inputs, count) for each block of a tile's share. Operand 0 is the output. The
// inputs' copies lie `pitch` bytes apart, and the array of inputs has room for kMaxRegisters.
template <class Body>
NNCLI_INLINE void for_dense_blocks(const Loops& loops, const Ref* operands,
                                   const int32_t* element_bytes, int input_count, char* copies,
                                   int64_t pitch, const Context& context, Tile tile, Body body) {
  const void* inputs[kMaxRegisters];
  BlockOrigin origins[kMaxOperands];
  for_sheets(loops, tile, [&](const Sheet& sheet) {
    const bool whole_rows = sheet.rows == 1 || sheet.row_strides[0] == sheet.columns;
    const int64_t height = whole_rows ? greater<int64_t>(kRegisterLength / sheet.columns, 1) : 1;
    for (int64_t row = 0; row < sheet.rows; row += height) {
      for (int64_t column = 0; column < sheet.columns; column += kRegisterLength) {
        const int64_t rows = lesser(height, sheet.rows - row);
        const int64_t columns = lesser<int64_t>(kRegisterLength, sheet.columns - column);
        const auto start = [&](int i) {
          const int64_t at = row * sheet.row_strides[i] + column * sheet.column_strides[i];
          return context.at<char>(operands[i]) + (sheet.offsets[i] + at) * element_bytes[i];
        };
        for (int i = 1; i <= input_count; ++i) {
          const int64_t down = sheet.row_strides[i], across = sheet.column_strides[i];
          const char* from = start(i);
          char* copy = copies + (i - 1) * pitch;
          const bool dense = (across == 1 || columns == 1) && (rows == 1 || down == columns);
          inputs[i - 1] = dense ? from : copy;
          BlockOrigin& origin = origins[i];
          if (dense || (origin.start == from && origin.rows >= rows && origin.columns == columns))
            continue;
          copy_block(element_bytes[i], copy, from, rows, columns, down, across);
          origin = {from, rows, columns};
        }
        body(start(0), inputs, rows * columns);
      }
    }
  });
}

}  // namespace NNCLI_ISA
