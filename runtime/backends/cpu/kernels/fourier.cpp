// Computes DFTs by Stockham's mixed-radix FFT, and by Bluestein's method for large prime factors.
//
// Stockham's form alternates between two arrays, and so needs no bit-reversal pass. The element
// type is a template parameter: a vector, with one signal in each lane, or a scalar for one signal.
//
// The arithmetic is float64. An FFT's error is relative to the whole signal, so in float32 the
// quiet bins would be noise, and models take their phases and logarithms.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

typedef double Doubles __attribute__((vector_size(sizeof(Floats))));

template <class V>
struct __attribute__((packed, aligned(8))) Complex {
  V re, im;
  NNCLI_INLINE Complex operator+(Complex o) const { return {re + o.re, im + o.im}; }
  NNCLI_INLINE Complex operator-(Complex o) const { return {re - o.re, im - o.im}; }
  NNCLI_INLINE Complex operator*(Complex<double> o) const {
    return {re * o.re - im * o.im, re * o.im + im * o.re};
  }
};
using Root = Complex<double>;

// Runs one pass of butterflies, which splits `stride` interleaved transforms of `length` by
// `radix`. A template argument of 0 serves any odd radix.
template <int Radix, class C>
void pass(C* to, const C* from, int64_t length, int64_t stride, int radix, const Root* roots) {
  const int64_t part = length / radix, jump = part * stride;
  for (int64_t p = 0; p < part; ++p, from += stride, to += radix * stride) {
    const auto twiddle = [&](int k) { return roots[p * k * stride]; };
    for (int64_t q = 0; q < stride; ++q) {
      if constexpr (Radix == 4) {
        const C a = from[q], b = from[q + jump], c = from[q + 2 * jump], d = from[q + 3 * jump];
        const C rotated{b.im - d.im, d.re - b.re};
        to[q] = (a + c) + (b + d);
        to[q + stride] = ((a - c) + rotated) * twiddle(1);
        to[q + 2 * stride] = ((a + c) - (b + d)) * twiddle(2);
        to[q + 3 * stride] = ((a - c) - rotated) * twiddle(3);
      } else if constexpr (Radix == 2) {
        to[q] = from[q] + from[q + jump];
        to[q + stride] = (from[q] - from[q + jump]) * twiddle(1);
      } else {
        // Inputs and outputs pair up from both ends, since their roots are conjugates.
        for (int k = 0; 2 * k < radix; ++k) {
          C even = from[q], odd{};
          for (int j = 1, power = k; 2 * j < radix;
               ++j, power += power + k < radix ? k : k - radix) {
            const C a = from[q + j * jump], b = from[q + (radix - j) * jump];
            const Root root = roots[power * jump];
            even = even + C{(a.re + b.re) * root.re, (a.im + b.im) * root.re};
            odd = odd + C{(b.im - a.im) * root.im, (a.re - b.re) * root.im};
          }
          to[q + k * stride] = (even + odd) * twiddle(k);
          if (k) to[q + (radix - k) * stride] = (even - odd) * twiddle(radix - k);
        }
      }
    }
  }
}

// Leaves the result in `data`, which may have been swapped with `spare`.
template <class C>
void transform(C*& data, C*& spare, int64_t size, const Root* roots) {
  for (int64_t length = size, radix = 4; length > 1; length /= radix) {
    // Odd factors come first, which keeps the middle of a real signal's spectrum real.
    if (const int64_t odd = length >> __builtin_ctzll(length); odd == 1)
      radix = length == 2 ? 2 : 4;
    else
      for (radix = 3; odd % radix;) radix += 2;
    const auto split = radix == 4 ? pass<4, C> : radix == 2 ? pass<2, C> : pass<0, C>;
    split(spare, data, length, size / length, radix, roots);
    C* const done = spare;
    spare = data, data = done;
  }
}

// Computes the DFT as a convolution with a chirp (Bluestein's method). The inverse FFT within it is
// the forward FFT of the conjugate, conjugated.
template <class C>
void transform_by_bluestein(C*& data, C*& spare, int64_t length, int64_t size, const Root* roots) {
  const Root *chirp = roots + size, *spectrum = chirp + length;
  for (int64_t i = 0; i < size; ++i) data[i] = i < length ? data[i] * chirp[i] : C{};
  transform(data, spare, size, roots);
  for (int64_t i = 0; i < size; ++i) data[i] = data[i] * spectrum[i], data[i].im = -data[i].im;
  transform(data, spare, size, roots);
  for (int64_t i = 0; i < length; ++i) data[i] = C{data[i].re, -data[i].im} * chirp[i];
}

// Returns the L1 norm of each lane's signal, which bounds every bin.
template <class V>
V norm_of(const Complex<V>* data, int64_t length) {
  V norm{};
  for (int64_t i = 0; i < length; ++i) {
    const V re = data[i].re, im = data[i].im;
    norm += (re < 0 ? -re : re) + (im < 0 ? -im : im);
  }
  return norm;
}

// Moves the bins at zero and on the negative real axis off it. The Dft layer says why.
template <class V>
void settle_phases(Complex<V>* bins, int64_t count, V residue) {
  for (int64_t i = 0; i < count; ++i) {
    const V re = bins[i].re, im = bins[i].im;
    bins[i].re = (re == 0) & (im == 0) ? residue : re;
    bins[i].im = (re < 0) & (im == 0) ? residue : im;
  }
}

template <class V>
void transform_all(const FourierArgs& args, const Context& context, Tile tile) {
  using C = Complex<V>;
  constexpr int kWidth = sizeof(V) / sizeof(double);
  const int64_t length = args.length, inner = args.inner, half = length / 2;
  const int64_t x_used = lesser(args.x_length, args.mirrored ? half + 1 : length);
  const Root* roots = reinterpret_cast<const Root*>(args.table);
  const Range signals = share(args.outer * inner, tile, kWidth);
  const double sign = args.inverse ? -1 : 1, scale = args.inverse ? 1.0 / length : 1;
  C *data = context.scratch_at<C>(0), *spare = context.scratch_at<C>(args.spare_offset);
  for (int64_t first = signals.begin; first < signals.end; first += kWidth) {
    const int64_t count = lesser<int64_t>(kWidth, signals.end - first);
    // Calls body(sample, its element in `data`) for each sample of each lane's signal.
    const auto for_samples = [&](Ref tensor, int64_t size, int64_t used, int64_t parts, auto body) {
      for (int64_t lane = 0; lane < count; ++lane) {
        const int64_t signal = first + lane, start = signal / inner * size * inner + signal % inner;
        float* sample = context.at<float>(tensor) + start * parts;
        double* element = (double*)data + lane;
        for (int64_t i = 0; i < used; ++i)
          body(sample + i * inner * parts, element + i * 2 * kWidth);
      }
    };
    std::memset(static_cast<void*>(data), 0, length * sizeof(C));
    for_samples(args.x, args.x_length, x_used, args.x_parts,
                [&](const float* sample, double* element) {
                  element[0] = sample[0];
                  if (args.x_parts == 2) element[kWidth] = sign * sample[1];
                });
    for (int64_t i = half + 1; args.mirrored && i < length; ++i)
      data[i] = {data[length - i].re, -data[length - i].im};
    const V norm = norm_of(data, x_used);
    if (args.size == length)
      transform(data, spare, length, roots);
    else
      transform_by_bluestein(data, spare, length, args.size, roots);
    if (args.x_parts == 1) {  // These two bins of a real signal are real, whatever was rounded.
      data[0].im = V{};
      if (length % 2 == 0) data[half].im = V{};
    }
    if (!args.inverse) settle_phases<V>(data, args.y_length, norm * 0x1p-53);
    for_samples(args.y, args.y_length, args.y_length, args.y_parts,
                [&](float* sample, const double* element) {
                  sample[0] = scale * element[0];
                  if (args.y_parts == 2) sample[1] = sign * scale * element[kWidth];
                });
  }
}

}  // namespace

NNCLI_KERNEL(fourier, FourierArgs) {
  (args.in_lanes ? transform_all<Doubles> : transform_all<double>)(args, context, tile);
}

}  // namespace NNCLI_ISA
