// Convolution as an implicit GEMM: the microkernel reads the input in place, through a pointer to
// each output pixel's window, so no im2col matrix is made. Where there is padding, a band of rows
// is first staged: copied into the cache with the padding around it.
//
// A convolution, a depthwise one and a pointwise one can run as a chain, a band at a time, so that
// the two large tensors between them never leave the cache.
#include "int16.h"

namespace NNCLI_ISA {
namespace {

template <class T>
void stage(const ConvArgs& args, const T* image, Range rows, uint8_t* to, uint8_t blank) {
  const Geometry& g = args.geometry;
  const int64_t pixel = g.channels * sizeof(T), line = args.staged_width * pixel;
  const int64_t left = lesser(g.pad_left, args.staged_width);
  const int64_t inside = lesser(g.width, args.staged_width - left);
  const int64_t top = rows.begin * g.stride_y - g.pad_top;
  const int64_t pitch = args.staged_pitch, last_tap = g.kernel_height - 1;
  const int64_t last = (rows.size() - 1) * g.stride_y + last_tap * pitch;
  const int64_t skipped = g.dilation_y - pitch;
  for (int64_t row = 0; row <= last; ++row, to += line) {
    const int64_t y = top + row + (skipped ? lesser(row / pitch, last_tap) * skipped : 0);
    if (y < 0 || y >= g.height) {
      fill_bytes(to, blank, line);
      continue;
    }
    const auto* from = reinterpret_cast<const uint8_t*>(image + y * args.x_row_stride);
    fill_bytes(to, blank, left * pixel);
    if (args.x_pixel_stride == g.channels) {
      copy_bytes(to + left * pixel, from, inside * pixel);
    } else {
      for (int64_t x = 0; x < inside; ++x)
        copy_bytes(to + (left + x) * pixel, from + x * args.x_pixel_stride * sizeof(T), pixel);
    }
    fill_bytes(to + (left + inside) * pixel, blank, line - (left + inside) * pixel);
  }
}

// The input is in scratch memory already if a depthwise layer feeds this one.
template <class T>
Rows band_rows(const ConvArgs& args, const Context& context, int64_t image, Range band) {
  const Geometry& g = args.geometry;
  const void* first = context.scratch;
  int64_t pixel_stride = g.channels, row_stride = g.width * g.channels;
  if (const T* x = context.at<T>(args.x) + image * args.x_batch_stride; args.staged_width) {
    const int32_t zero = args.dynamic
                             ? context.at<RowQuantization>(args.row_quantization)->zero_point
                             : args.input_zero_point;
    stage(args, x, band, reinterpret_cast<uint8_t*>(context.scratch), zero);
    row_stride = args.staged_width * g.channels;
  } else if (!args.depthwise) {
    pixel_stride = args.x_pixel_stride;
    row_stride = args.x_row_stride;
    first = x + band.begin * g.stride_y * row_stride;
  }
  const int64_t size = sizeof(T);
  return {first,
          band.size() * g.out_width,
          g.out_width,
          g.stride_x * pixel_stride * size,
          g.stride_y * row_stride * size,
          args.runs,
          args.run_count,
          args.run_length};
}

template <class T>
void conv_band(const ConvArgs& args, const Context& context, int64_t image, Range band,
               Range panels, const Destination& to) {
  const Rows rows = band_rows<T>(args, context, image, band);
  char* scratch = context.scratch + args.gemm_scratch;
  const PanelLayout& layout = args.layout;
  if (args.paired)
    return multiply_paired(rows, args.weights, layout, *args.paired, panels, args.epilogue, to,
                           scratch);
  const RowCopies copies{scratch, layout.copy_run_bytes};
  float* unpacked = reinterpret_cast<float*>(scratch);
  switch (layout.microkernel) {
    case Microkernel::FLOAT32:
      return multiply_float32(rows, args.weights, panels, args.epilogue, to);
    case Microkernel::BFLOAT16:
      return multiply_bfloat16(rows, args.weights, panels, args.epilogue, to, copies);
    case Microkernel::INT16:
      return NNCLI_BASE::multiply_as_int16(multiply_int16, rows, args.weights, layout, panels,
                                           args.epilogue, to, scratch);
    case Microkernel::BFLOAT16_WEIGHTS:
    case Microkernel::FLOAT16_WEIGHTS:
      return multiply_16_bit_weights(rows, args.weights, layout, panels, args.epilogue, to,
                                     unpacked);
    case Microkernel::WEIGHT_ONLY:
      return multiply_weight_only(rows, args.weights, layout, panels, args.epilogue, to, unpacked);
    case Microkernel::INT8:
      return multiply_int8(rows, args.weights, layout, panels, args.epilogue, to, copies);
    case Microkernel::INT4:
      return multiply_int4(rows, args.weights, layout, panels, args.epilogue, to);
  }
}

// Computes a depthwise layer's bands, top to bottom.
template <class T>
class DepthwiseBands {
 public:
  void compute(const DepthwiseArgs& args, Context context, int64_t image, Range band, T* y) {
    const Geometry& g = args.geometry;
    const int64_t line = g.width * g.channels;
    if (!args.source)
      return depthwise_rows(args, context.at<T>(args.x) + image * g.height * line, band, y,
                            context.scratch);
    T* window = reinterpret_cast<T*>(context.scratch);
    context.scratch += args.window_bytes;
    const int64_t top = band.begin * g.stride_y - g.pad_top;
    const int64_t bottom =
        top + (band.size() - 1) * g.stride_y + (g.kernel_height - 1) * g.dilation_y;
    const Range needed{greater<int64_t>(top, 0), lesser(bottom + 1, g.height)};
    const int64_t kept = image == image_ ? greater<int64_t>(rows_.end - needed.begin, 0) : 0;
    if (kept)
      std::memmove(window, window + (needed.begin - rows_.begin) * line, kept * line * sizeof(T));
    if (needed.size() > kept) {
      conv_band<T>(*args.source, context, image, {needed.begin + kept, needed.end},
                   {0, panel_count(args.source->weights)}, {window + kept * line, g.channels});
    }
    image_ = needed.size() > 0 ? image : -1;
    rows_ = needed;
    depthwise_rows(args, window - needed.begin * line, band, y, context.scratch);
  }

 private:
  // These are the source's rows that the last band left in the window.
  int64_t image_ = -1;
  Range rows_{};
};

template <class T, class Out>
void convolve(const ConvArgs& args, const Context& context, Tile tile) {
  const Geometry& g = args.geometry;
  const int64_t parts = args.column_parts;
  const Range panels = share(panel_count(args.weights), {tile.index % parts, parts});
  const Range all_rows = share(g.batch * g.out_height, {tile.index / parts, tile.count / parts});
  DepthwiseBands<T> feeder;
  for_bands(all_rows, g.out_height, args.band, [&](int64_t image, Range band) {
    if (args.depthwise) {
      Context rest = context;
      rest.scratch += args.depthwise_scratch;
      feeder.compute(*args.depthwise, rest, image, band, reinterpret_cast<T*>(context.scratch));
    }
    const int64_t pixel = (image * g.out_height + band.begin) * g.out_width;
    Destination to{context.at<Out>(args.y) + pixel * args.y_pixel_stride, args.y_pixel_stride};
    if (args.epilogue.has_residual)
      to.residual = context.at<Out>(args.epilogue.residual) + pixel * to.stride;
    if (args.dynamic) {
      to.quantization_stride = args.row_quantization_stride;
      to.quantization =
          context.at<RowQuantization>(args.row_quantization) + pixel * to.quantization_stride;
    }
    conv_band<T>(args, context, image, band, panels, to);
  });
}

template <class T>
void depthwise(const DepthwiseArgs& args, const Context& context, Tile tile) {
  const Geometry& g = args.geometry;
  const Range all_rows = share(g.batch * g.out_height, tile);
  DepthwiseBands<T> bands;
  for_bands(all_rows, g.out_height, args.band, [&](int64_t image, Range band) {
    const int64_t pixel = (image * g.out_height + band.begin) * g.out_width;
    bands.compute(args, context, image, band, context.at<T>(args.y) + pixel * g.channels);
  });
}

}  // namespace

// Each algorithm and format has a kernel of its own name, which `nncli profile` shows. A plain GEMM
// is an image of one column with a 1x1 window. An int32 output is addressed as a float one.
NNCLI_KERNEL(gemm_float32, ConvArgs) { convolve<float, float>(args, context, tile); }
NNCLI_KERNEL(gemm_bfloat16, ConvArgs) { convolve<float, float>(args, context, tile); }
NNCLI_KERNEL(gemm_int16, ConvArgs) { convolve<float, float>(args, context, tile); }
NNCLI_KERNEL(gemm_bfloat16_weights, ConvArgs) { convolve<float, float>(args, context, tile); }
NNCLI_KERNEL(gemm_float16_weights, ConvArgs) { convolve<float, float>(args, context, tile); }
NNCLI_KERNEL(gemm_weight_only, ConvArgs) { convolve<float, float>(args, context, tile); }
NNCLI_KERNEL(gemm_int8, ConvArgs) { convolve<uint8_t, uint8_t>(args, context, tile); }
NNCLI_KERNEL(gemm_dynamic_int8, ConvArgs) { convolve<uint8_t, float>(args, context, tile); }
NNCLI_KERNEL(gemm_int8_to_int32, ConvArgs) { convolve<uint8_t, float>(args, context, tile); }
NNCLI_KERNEL(gemm_int4, ConvArgs) { convolve<uint8_t, float>(args, context, tile); }

NNCLI_KERNEL(implicit_gemm_float32, ConvArgs) { convolve<float, float>(args, context, tile); }
NNCLI_KERNEL(implicit_gemm_bfloat16, ConvArgs) { convolve<float, float>(args, context, tile); }
NNCLI_KERNEL(implicit_gemm_int16, ConvArgs) { convolve<float, float>(args, context, tile); }
NNCLI_KERNEL(implicit_gemm_bfloat16_weights, ConvArgs) {
  convolve<float, float>(args, context, tile);
}
NNCLI_KERNEL(implicit_gemm_float16_weights, ConvArgs) {
  convolve<float, float>(args, context, tile);
}
NNCLI_KERNEL(implicit_gemm_weight_only, ConvArgs) { convolve<float, float>(args, context, tile); }
NNCLI_KERNEL(implicit_gemm_int8, ConvArgs) { convolve<uint8_t, uint8_t>(args, context, tile); }
NNCLI_KERNEL(implicit_gemm_dynamic_int8, ConvArgs) {
  convolve<uint8_t, float>(args, context, tile);
}
NNCLI_KERNEL(implicit_gemm_int8_to_int32, ConvArgs) {
  convolve<uint8_t, float>(args, context, tile);
}

NNCLI_KERNEL(paired_gemm_float32, ConvArgs) { convolve<float, float>(args, context, tile); }
NNCLI_KERNEL(paired_gemm_bfloat16_weights, ConvArgs) {
  convolve<float, float>(args, context, tile);
}
NNCLI_KERNEL(paired_gemm_float16_weights, ConvArgs) { convolve<float, float>(args, context, tile); }

NNCLI_KERNEL(depthwise_float32, DepthwiseArgs) { depthwise<float>(args, context, tile); }
NNCLI_KERNEL(depthwise_int8, DepthwiseArgs) { depthwise<uint8_t>(args, context, tile); }

}  // namespace NNCLI_ISA
