// Winograd's F(2x2, 3x3) and F(4x4, 3x3). The larger one interpolates at 0, ±√2, ±1/√2 and
// infinity, which keeps its error near that of a direct sum.
#include "int16.h"
#include "plain_conv.h"
#include "winograd.h"

namespace NNCLI_ISA {
namespace {

constexpr float kRoot2 = 1.41421356f, kHalfRoot2 = 0.70710678f;

NNCLI_INLINE void transform_input(Floats (&v)[4]) {
  const Floats a = v[0] - v[2], b = v[1] + v[2], c = v[2] - v[1], d = v[3] - v[1];
  v[0] = a, v[1] = b, v[2] = c, v[3] = d;
}

NNCLI_INLINE void transform_input(Floats (&v)[6]) {
  const Floats first = fma(v[2], splat(-2.5f), v[0] + v[4]),
               last = fma(v[3], splat(-2.5f), v[1] + v[5]);
  const Floats even_far = fma(v[2], splat(-0.5f), v[4]), odd_far = fma(v[1], splat(-0.5f), v[3]);
  const Floats even_near = fma(v[2], splat(-2.0f), v[4]), odd_near = fma(v[1], splat(-2.0f), v[3]);
  v[0] = first;
  v[1] = fma(odd_far, splat(kRoot2), even_far);
  v[2] = fma(odd_far, splat(-kRoot2), even_far);
  v[3] = fma(odd_near, splat(kHalfRoot2), even_near);
  v[4] = fma(odd_near, splat(-kHalfRoot2), even_near);
  v[5] = last;
}

// The outputs replace the first elements.
NNCLI_INLINE void transform_output(Floats (&v)[4]) {
  v[0] = v[0] + v[1] + v[2];
  v[1] = v[1] - v[2] + v[3];
}

NNCLI_INLINE void transform_output(Floats (&v)[6]) {
  const Floats even_far = v[1] + v[2], odd_far = v[1] - v[2], even_near = v[3] + v[4],
               odd_near = v[3] - v[4];
  v[0] = v[0] + even_far + even_near;
  v[1] = fma(odd_far, splat(kRoot2), odd_near * kHalfRoot2);
  v[2] = fma(even_far, splat(2.0f), even_near * 0.5f);
  v[3] = fma(odd_far, splat(2 * kRoot2), fma(odd_near, splat(kHalfRoot2 / 2), v[5]));
}

template <int Side>
struct Winograd {
  static constexpr int N = Side + 2;

  // Writes position (i, j) of the transformed patch to plane i * N + j.
  template <bool Edge>
  static void read(const Geometry g, const float* x, Patch patch, float* to, int64_t plane) {
    const int64_t top = patch.top - g.pad_top, left = patch.left - g.pad_left,
                  line = g.width * g.channels;
    x += (patch.image * g.height + top) * line + left * g.channels;
    for (int64_t c = 0; c < g.channels; c += kLanes) {
      Floats square[N][N];
      for (int i = 0; i < N; ++i) {
        const bool row_inside = top + i >= 0 && top + i < g.height;
        Floats v[N];
        NNCLI_UNROLL
        for (int j = 0; j < N; ++j) {
          const bool inside = !Edge || (row_inside && left + j >= 0 && left + j < g.width);
          v[j] = inside ? load(x + i * line + j * g.channels + c, g.channels - c) : Floats{};
        }
        transform_input(v);
        NNCLI_UNROLL
        for (int j = 0; j < N; ++j) square[j][i] = v[j];
      }
      for (int j = 0; j < N; ++j) {
        Floats v[N];
        NNCLI_UNROLL
        for (int i = 0; i < N; ++i) v[i] = square[j][i];
        transform_input(v);
        NNCLI_UNROLL
        for (int i = 0; i < N; ++i) store(to + (i * N + j) * plane + c, v[i]);
      }
    }
  }

  static void write(const WinogradArgs& args, const Context& context, Patch patch,
                    const float* from, int64_t plane, Range columns) {
    const Geometry g = args.geometry;
    const Epilogue& epilogue = args.epilogue;
    const int64_t pixel = args.weights.columns, line = g.out_width * pixel;
    const int64_t offset = (patch.image * g.out_height + patch.top) * line + patch.left * pixel;
    const int64_t height = lesser<int64_t>(Side, g.out_height - patch.top);
    const int64_t width = lesser<int64_t>(Side, g.out_width - patch.left);
    float* y = context.at<float>(args.y) + offset;
    const float* residual =
        epilogue.has_residual ? context.at<float>(epilogue.residual) + offset : nullptr;
    const float* slopes = epilogue.slopes;
    const Floats low = splat(epilogue.low), high = splat(epilogue.high);
    Floats check{};  // becomes NaN with the first sum that is not finite
    for (int64_t c = columns.begin; c < columns.end; c += kLanes, from += kLanes) {
      const int64_t lanes = columns.end - c;
      const Floats bias = load(epilogue.bias + c);
      Floats half[Side][N];
      for (int j = 0; j < N; ++j) {
        Floats v[N];
        NNCLI_UNROLL
        for (int i = 0; i < N; ++i) v[i] = load(from + (i * N + j) * plane);
        transform_output(v);
        NNCLI_UNROLL
        for (int i = 0; i < Side; ++i) half[i][j] = v[i];
      }
      for (int i = 0; i < height; ++i) {
        Floats v[N];
        NNCLI_UNROLL
        for (int j = 0; j < N; ++j) v[j] = half[i][j];
        transform_output(v);
        Floats total = v[0] + v[1];
        if constexpr (Side == 4) total += v[2] + v[3];
        check = fma(total, Floats{}, check);
        NNCLI_UNROLL
        for (int j = 0; j < Side; ++j) {
          if (j >= width) break;
          const int64_t at = i * line + j * pixel + c;
          Floats sum = v[j] + bias;
          if (residual) sum += load(residual + at, lanes);
          if (slopes) sum = sum < 0.0f ? sum * load(slopes + c) : sum;
          store(y + at, clamp(sum, low, high), lanes);
        }
      }
    }
    for (int i = 0; i < height; ++i)
      activate(epilogue, y + i * line + columns.begin, width, columns.size(), pixel);
    if (sum_of(check) == 0) return;
    for (int64_t i = 0; i < height * width; ++i)
      for (int64_t c = columns.begin; c < columns.end; ++c)
        NNCLI_BASE::recompute(args.plain, g, epilogue, context, args.x, args.y, pixel,
                              offset / pixel + i / width * g.out_width + i % width, c);
  }

  // With `multiply_int16`, each plane is quantized in place when its batch meets the first panel.
  static void run(const WinogradArgs& args, const Context& context, Tile tile,
                  MultiplyInt16 multiply_int16 = nullptr) {
    const Geometry& g = args.geometry;
    const WinogradScratch& scratch = args.scratch;
    const int64_t row_stride = scratch.row_bytes / sizeof(float),
                  width = args.weights.vectors * kLanes;
    const int64_t in_plane = scratch.input_plane_bytes / sizeof(float);
    const int64_t out_plane = scratch.output_plane_bytes / sizeof(float);
    float* inputs = context.scratch_at<float>(scratch.inputs);
    float* outputs = context.scratch_at<float>(scratch.outputs);
    const RowCopies copies{context.scratch + args.copies, args.copy_run_bytes};
    const int64_t words = args.position_rows;
    const Epilogue plain = plain_epilogue();
    bool is_quantized = false;
    const auto read_patch = [&](Patch patch, int64_t i, bool inside) {
      is_quantized = false;
      (inside ? read<false> : read<true>)(g, context.at<float>(args.x), patch,
                                          inputs + i * row_stride, in_plane);
    };
    const auto multiply = [&](int64_t panel, Range columns, int64_t count) {
      const int64_t vectors = divide_up(columns.size(), kLanes);
      const float* weights =
          static_cast<const float*>(args.weights.data) + panel * N * N * words * width;
      for (int position = 0; position < N * N; ++position) {
        const Rows rows = plain_rows(inputs + position * in_plane, count, row_stride, g.channels);
        const Panels one_panel{weights, vectors * kLanes, vectors, 1};
        const Destination to{outputs + position * out_plane, width};
        weights += words * vectors * kLanes;
        if (multiply_int16) {
          float* scales = context.scratch_at<float>(args.copies) + position * args.batch;
          const Int16Rows rounded{reinterpret_cast<char*>(inputs + position * in_plane),
                                  scratch.row_bytes, scales};
          if (!is_quantized) quantize_rows(rows, {0, count}, rounded);
          multiply_int16(rounded, count, g.channels, one_panel, words, {0, 1}, plain, to, weights);
        } else if (copies.run_bytes) {
          multiply_bfloat16(rows, one_panel, {0, 1}, plain, to, copies, weights);
        } else {
          multiply_float32(rows, one_panel, {0, 1}, plain, to, weights);
        }
      }
      is_quantized = true;
    };
    for_patches<Side>(args, tile, read_patch, multiply, [&](Patch patch, int64_t i, Range columns) {
      write(args, context, patch, outputs + i * width, out_plane, columns);
    });
  }
};

}  // namespace

void winograd_with(MultiplyInt16 multiply, int side, const WinogradArgs& args,
                   const Context& context, Tile tile) {
  (side == 2 ? Winograd<2>::run : Winograd<4>::run)(args, context, tile, multiply);
}

NNCLI_KERNEL(winograd_2x2_float32, WinogradArgs) { Winograd<2>::run(args, context, tile); }
NNCLI_KERNEL(winograd_2x2_bfloat16, WinogradArgs) { Winograd<2>::run(args, context, tile); }
NNCLI_KERNEL(winograd_4x4_float32, WinogradArgs) { Winograd<4>::run(args, context, tile); }

}  // namespace NNCLI_ISA
