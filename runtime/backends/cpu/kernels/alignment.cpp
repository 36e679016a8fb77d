// Does dynamic time warping: it notes the best move into each cell, and follows those back.
#include "kernel.h"

namespace NNCLI_ISA {

NNCLI_KERNEL(warp_time, WarpingArgs) {
  constexpr uint8_t kDown = 1, kRight = 2;
  const int64_t rows = args.rows, columns = args.columns;
  const float* costs = context.at<float>(args.costs);
  float* totals = context.at<float>(args.totals);
  uint8_t* moves = context.at<uint8_t>(args.moves);
  for (int64_t row = 0, cell = 0; row < rows; ++row) {
    float corner = row ? kInfinity : 0, left = kInfinity;
    for (int64_t column = 0; column < columns; ++column, ++cell) {
      const float above = row ? totals[column] : kInfinity;
      const bool from_corner = corner < above && corner < left;
      const bool from_above = above < corner && above < left;
      const uint8_t move = from_corner ? kDown | kRight : from_above ? kDown : kRight;
      // Whatever the costs, even NaN, the path stays within the matrix.
      moves[cell] = !row ? kRight : !column ? kDown : move;
      totals[column] = left = costs[cell] + (from_corner ? corner : from_above ? above : left);
      corner = above;
    }
  }
  const auto previous = [&](int64_t cell) {
    return cell - (moves[cell] & kDown ? columns : 0) - (moves[cell] & kRight ? 1 : 0);
  };
  int64_t length = 1;
  for (int64_t cell = rows * columns - 1; cell; cell = previous(cell)) ++length;
  int32_t* path = context.at<int32_t>(args.path);
  for (int64_t at = length - 1, cell = rows * columns - 1; at >= 0; --at, cell = previous(cell))
    path[at] = int32_t(cell / columns), path[length + at] = int32_t(cell % columns);
  *context.at<int64_t>(args.length) = length;
}

}  // namespace NNCLI_ISA
