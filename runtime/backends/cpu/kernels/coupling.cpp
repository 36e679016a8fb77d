// Gives each class's probability from those of the pairs of classes, for a support vector machine.
//
// It is Wu, Lin and Weng's second method, which minimizes a quadratic form by coordinate descent.
// It stops as early as LIBSVM does, to agree with it.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

constexpr int kMostSweeps = 100;

// Fills in the form of [classes, classes] from the probability that the first of each pair wins.
template <class T>
void make_form(double* form, const T* pairs, int64_t classes) {
  for (int64_t i = 0; i < classes; ++i) form[i * classes + i] = 0;
  for (int64_t i = 0; i < classes; ++i)
    for (int64_t j = i + 1; j < classes; ++j, ++pairs) {
      const double wins = *pairs, loses = 1 - *pairs;
      form[i * classes + i] += loses * loses;
      form[j * classes + j] += wins * wins;
      form[i * classes + j] = form[j * classes + i] = -wins * loses;
    }
}

// Finds the shares that minimize the form. `products` is kept equal to the form times the shares.
void minimize(const double* form, double* shares, double* products, int64_t classes) {
  const auto dot = [=](const double* row) {
    double total = 0;
    for (int64_t i = 0; i < classes; ++i) total += row[i] * shares[i];
    return total;
  };
  for (int64_t i = 0; i < classes; ++i) shares[i] = 1.0 / classes;
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    for (int64_t i = 0; i < classes; ++i) products[i] = dot(form + i * classes);
    const double value = dot(products);
    bool is_open = false;
    for (int64_t i = 0; i < classes; ++i)
      is_open |= __builtin_fabs(value - products[i]) >= 0.005 / classes;
    if (!is_open) return;
    for (int64_t at = 0; at < classes; ++at) {
      const double* row = form + at * classes;
      const double change = (dot(products) - products[at]) / row[at], factor = 1 / (1 + change);
      shares[at] += change;
      for (int64_t i = 0; i < classes; ++i) {
        shares[i] *= factor;
        products[i] = (products[i] + change * row[i]) * factor;
      }
    }
  }
}

template <class T>
void couple(const AxisArgs& args, const Context& context, Tile tile) {
  const int64_t classes = args.length, pairs = classes * (classes - 1) / 2;
  double *shares = context.scratch_at<double>(0), *products = shares + classes;
  double* form = products + classes;
  for (auto [row, end] = share(args.outer, tile); row < end; ++row) {
    make_form(form, context.at<T>(args.x) + row * pairs, classes);
    minimize(form, shares, products, classes);
    for (int64_t i = 0; i < classes; ++i) context.at<T>(args.y)[row * classes + i] = shares[i];
  }
}

}  // namespace

// The result is [outer, length]. Scratch holds two rows of `length` doubles, and then the form.
NNCLI_KERNEL(couple_pairs, AxisArgs) {
  (args.type == Type::FLOAT64 ? couple<double> : couple<float>)(args, context, tile);
}

}  // namespace NNCLI_ISA
