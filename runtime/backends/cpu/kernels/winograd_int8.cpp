// Winograd's F(4x4, 3x3) on int8, for instruction sets that multiply int16 into int32. It is exact.
//
// It interpolates at 0, ±1, ±2 and infinity. The weights are scaled to whole numbers, so each
// result is 576 times its sum, modulo 2^32. That still gives the sum if it is within ±2^25, which
// formats/int8.py makes sure of.
#include "int8_epilogue.h"
#include "winograd.h"

namespace NNCLI_ISA {

#if defined(__x86_64__) && NNCLI_VECTOR_BYTES >= 32
namespace {

constexpr int kSide = 4, N = kSide + 2, kShorts = kBytes / 2;
constexpr uint32_t kInverseOf9 = 0x38E38E39;

// These are unsigned, so that they wrap.
typedef uint16_t Shorts __attribute__((vector_size(kBytes), aligned(4)));
typedef uint32_t Words __attribute__((vector_size(kBytes), aligned(4)));

// Each way multiplies by at most 10, so bytes stay within 16 bits.
NNCLI_INLINE void transform_input(Shorts (&v)[N]) {
  const Shorts even_far = v[4] - v[2], odd_far = v[3] - v[1];
  const Shorts even_near = v[4] - (v[2] << 2), odd_near = v[3] - (v[1] << 2);
  const Shorts first = ((v[0] - v[2]) << 2) + even_far, last = v[5] - v[3] - (odd_far << 2);
  v[0] = first, v[5] = last;
  v[1] = even_near + odd_near, v[2] = even_near - odd_near;
  v[3] = even_far + (odd_far << 1), v[4] = even_far - (odd_far << 1);
}

// The outputs replace the first elements.
NNCLI_INLINE void transform_output(Words (&v)[N]) {
  const Words even_near = v[1] + v[2], odd_near = v[1] - v[2];
  const Words even_far = v[3] + v[4], odd_far = (v[3] - v[4]) << 1;
  v[0] += even_near + even_far;
  v[1] = odd_near + odd_far;
  v[2] = even_near + (even_far << 2);
  v[3] = odd_near + ((odd_far + v[5]) << 2);
}

NNCLI_INLINE Shorts load_shorts(const uint8_t* from, int64_t count) {
  if (count >= kShorts) return load_widened<Shorts>(from);
  const Bytes some = load(from, count);
  return load_widened<Shorts>(&some);
}

// Writes position (i, j) of the transformed patch to plane i * N + j.
template <bool Edge>
void read(const WinogradArgs& args, const uint8_t* x, Patch patch, Shorts* to, int64_t plane) {
  const Geometry g = args.geometry;
  const int64_t top = patch.top - g.pad_top, left = patch.left - g.pad_left;
  const int64_t line = g.width * g.channels;
  const Shorts blank = Shorts{} + uint16_t(args.input_zero_point);
  x += (patch.image * g.height + top) * line + left * g.channels;
  for_vectors<kShorts>(g.channels, [&](int64_t c, int64_t count) NNCLI_INLINE_LAMBDA {
    Shorts square[N][N], v[N];
    for (int i = 0; i < N; ++i) {
      const bool row_inside = top + i >= 0 && top + i < g.height;
      NNCLI_UNROLL
      for (int j = 0; j < N; ++j) {
        const bool inside = !Edge || (row_inside && left + j >= 0 && left + j < g.width);
        v[j] = inside ? load_shorts(x + i * line + j * g.channels + c, count) : blank;
      }
      transform_input(v);
      NNCLI_UNROLL
      for (int j = 0; j < N; ++j) square[j][i] = v[j];
    }
    for (int j = 0; j < N; ++j) {
      NNCLI_UNROLL
      for (int i = 0; i < N; ++i) v[i] = square[j][i];
      transform_input(v);
      NNCLI_UNROLL
      for (int i = 0; i < N; ++i) to[(i * N + j) * plane] = v[i];
    }
    ++to;
  });
}

// Multiplies rows of int16, and stores the accumulators.
template <int R, int V>
struct Int16Microkernel {
  static void run(const MicrokernelJob& job) {
    Ints acc[R][V];
    NNCLI_EACH(r, v) acc[r][v] = Ints{};
    const auto* weights = reinterpret_cast<const int32_t*>(job.weights);
    const auto k_step = [&](const char* const* x, int64_t at) NNCLI_INLINE_LAMBDA {
      Ints w[V];
      next_weights(w, weights);
      NNCLI_EACH(r, v) acc[r][v] = dot_pairs(acc[r][v], splat(load_as<int32_t>(x[r] + at)), w[v]);
    };
    for_each_k<R, V>(job, {kOneRun, 1, 4 * job.rows.run_length}, k_step);
    const int64_t stride = job.destination.stride;
    Words* y = static_cast<Words*>(job.destination.y) + job.row * stride;
    NNCLI_EACH(r, v) y[r * stride + v] = (Words)acc[r][v];
  }
};

constexpr MicrokernelTable kMicrokernels = microkernel_table<Int16Microkernel, byte_rows>();

void write(const WinogradArgs& args, const Context& context, Patch patch, const Words* from,
           int64_t plane, Range columns) {
  const Geometry& g = args.geometry;
  const Epilogue& epilogue = args.epilogue;
  const int64_t height = lesser<int64_t>(kSide, g.out_height - patch.top);
  const int64_t width = lesser<int64_t>(kSide, g.out_width - patch.left);
  const int64_t corner = (patch.image * g.out_height + patch.top) * g.out_width + patch.left;
  const Destination to{context.at<uint8_t>(args.y), args.weights.columns,
                       epilogue.has_residual ? context.at<uint8_t>(epilogue.residual) : nullptr};
  const Rows unused{};
  MicrokernelJob job{unused, epilogue, to};
  for (job.column = columns.begin; job.column < columns.end; job.column += kLanes, ++from) {
    job.columns = lesser<int64_t>(kLanes, columns.end - job.column);
    Words half[kSide][N], v[N];
    for (int j = 0; j < N; ++j) {
      NNCLI_UNROLL
      for (int i = 0; i < N; ++i) v[i] = from[(i * N + j) * plane];
      transform_output(v);
      NNCLI_UNROLL
      for (int i = 0; i < kSide; ++i) half[i][j] = v[i];
    }
    const Ints start = load(epilogue.integer_bias + job.column);
    for (int i = 0; i < height; ++i) {
      NNCLI_UNROLL
      for (int j = 0; j < N; ++j) v[j] = half[i][j];
      transform_output(v);
      Ints acc[kSide][1];
      NNCLI_UNROLL
      for (int j = 0; j < kSide; ++j)
        acc[j][0] = (Ints)((Words)((Ints)(v[j] * kInverseOf9) >> 6) + (Words)start);
      job.row = corner + i * g.out_width;
      if (width == kSide) {
        requantize_microtile(acc, job);
        continue;
      }
      NNCLI_UNROLL
      for (int j = 0; j < kSide - 1; ++j, ++job.row) {
        Ints one[1][1] = {{acc[j][0]}};
        if (j < width) requantize_microtile(one, job);
      }
    }
  }
}

void convolve(const WinogradArgs& args, const Context& context, Tile tile) {
  const WinogradScratch& scratch = args.scratch;
  // These four count vectors.
  const int64_t row_stride = scratch.row_bytes / kBytes, width = args.weights.vectors;
  const int64_t in_plane = scratch.input_plane_bytes / kBytes;
  const int64_t out_plane = scratch.output_plane_bytes / kBytes;
  const int64_t pairs = args.position_rows;
  Shorts* inputs = context.scratch_at<Shorts>(scratch.inputs);
  Words* outputs = context.scratch_at<Words>(scratch.outputs);
  const auto read_patch = [&](Patch patch, int64_t i, bool inside) {
    (inside ? read<false> : read<true>)(args, context.at<uint8_t>(args.x), patch,
                                        inputs + i * row_stride, in_plane);
  };
  const auto multiply = [&](int64_t panel, Range columns, int64_t count) {
    const int64_t vectors = divide_up(columns.size(), kLanes);
    const Ints* weights =
        static_cast<const Ints*>(args.weights.data) + panel * N * N * pairs * width;
    Rows rows{nullptr, count, count, row_stride * kBytes, 0, kOneRun, 1, pairs};
    Destination to{nullptr, width};
    MicrokernelJob job{rows, args.epilogue, to};
    for (int position = 0; position < N * N; ++position) {
      const Panels one_panel{weights, vectors * kLanes, vectors, 1};
      rows.first = inputs + position * in_plane, to.y = outputs + position * out_plane;
      weights += pairs * vectors;
      for_microtiles(
          job, one_panel, {0, 1}, kMicrokernels, byte_rows(width), pairs, weights,
          [](MicrokernelJob&, int) {}, [](MicrokernelJob&, int, Range) {});
    }
  };
  for_patches<kSide>(args, tile, read_patch, multiply, [&](Patch patch, int64_t i, Range columns) {
    write(args, context, patch, outputs + i * width, out_plane, columns);
  });
}

}  // namespace
#else
// No plan asks for it on this instruction set.
static void convolve(const WinogradArgs&, const Context&, Tile) { __builtin_trap(); }
#endif

NNCLI_KERNEL(winograd_int8, WinogradArgs) { convolve(args, context, tile); }

}  // namespace NNCLI_ISA
