// Computes determinants by Gaussian elimination with partial pivoting, in float64.
#include "kernel.h"

namespace NNCLI_ISA {

NNCLI_KERNEL(determinant, DeterminantArgs) {
  const int64_t side = args.side;
  double* rows = reinterpret_cast<double*>(context.scratch);
  for (auto [item, end] = share(args.count, tile); item < end; ++item) {
    std::memcpy(rows, context.at<double>(args.x) + item * side * side, 8 * side * side);
    double product = 1;
    for (int64_t k = 0; k < side && product != 0; ++k) {
      double *top = rows + k * side, *pivot = top;
      for (double* row = top; row < rows + side * side; row += side)
        if (!(__builtin_fabs(row[k]) <= __builtin_fabs(pivot[k]))) pivot = row;
      for (int64_t j = k; j < side; ++j) {
        const double swapped = top[j];
        top[j] = pivot[j], pivot[j] = swapped;
      }
      product *= pivot == top ? top[k] : -top[k];
      for (double* row = top + side; row < rows + side * side; row += side) {
        const double factor = row[k] / top[k];
        for (int64_t j = k + 1; j < side; ++j) row[j] -= factor * top[j];
      }
    }
    context.at<double>(args.y)[item] = product;
  }
}

}  // namespace NNCLI_ISA
