// Generates ranges and random numbers.
//
// The generator is counter-based: a number depends on the key and its own position alone, so the
// split into tiles does not change a draw.
#include "../native/system.h"
#include "../simd/math.h"
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

// Returns SplitMix64's output at a position, for numbers or vectors.
template <class T>
NNCLI_INLINE T random_bits(uint64_t key, T position) {
  T z = position * kGoldenRatio + key;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

// Returns uniform numbers in [0, 1) for the positions from `first` on, which must be even.
NNCLI_INLINE Floats uniform(uint64_t key, int64_t first) {
  typedef uint64_t Longs __attribute__((vector_size(kBytes)));
  Longs positions;
  for (int i = 0; i < kLanes / 2; ++i) positions[i] = i;
  return to_floats((Ints)random_bits(key, positions + uint64_t(first / 2)) >> 8 & 0xFFFFFF) *
         0x1p-24f;
}

double uniform_float64(uint64_t key, uint64_t position) {
  return (random_bits(key, position) >> 11) * 0x1p-53;
}

}  // namespace

NNCLI_KERNEL(count_up, RangeArgs) {
  const auto [first, end] = share(args.size, tile);
  const uint64_t step = args.step;
  const double real_start = args.real_start, real_step = args.real_step;
  if (uint64_t *y = context.at<uint64_t>(args.y), next = args.start + first * step; args.is_integer)
    for (int64_t at = first; at < end; ++at, next += step) y[at] = next;
  else
    for (int64_t at = first; at < end; ++at)
      reinterpret_cast<double*>(y)[at] = real_start + at * real_step;
}

NNCLI_KERNEL(next_key, RandomArgs) {
  uint64_t* key = context.at<uint64_t>(args.key);
  const uint64_t run = __atomic_fetch_add(const_cast<uint64_t*>(args.runs), 1, __ATOMIC_RELAXED);
  if (args.has_seed)
    *key = random_bits(random_bits(args.seed, uint64_t(1)), run);
  else if (!nncli::draw_entropy(key))
    context.fail();
}

// Normal numbers come from pairs of uniform ones, by the Box-Muller transform.
NNCLI_KERNEL(draw, RandomArgs) {
  const uint64_t key = *context.at<uint64_t>(args.key), other = random_bits(key, ~uint64_t());
  const Range part = share(args.size, tile, 64);
  for (int64_t at = part.begin; at < part.end && args.is_float64; ++at) {
    const double u = uniform_float64(key, at),
                 angle = 6.283185307179586 * uniform_float64(other, at);
    context.at<double>(args.y)[at] =
        args.normal ? __builtin_sqrt(-2 * __builtin_log1p(-u)) * __builtin_cos(angle) : u;
  }
  for (int64_t at = part.begin; at < part.end && !args.is_float64; at += kLanes) {
    Floats v = uniform(key, at);
    if (args.normal) v = sqrt(-2.0f * log(1.0f - v)) * cos(6.2831853f * uniform(other, at));
    store(context.at<float>(args.y) + at, v, part.end - at);
  }
}

}  // namespace NNCLI_ISA
