// Runs TFLite's fully quantized LSTM in fixed point. Each tile takes some of the batch's sequences.
//
// Every rounding and saturation is where the reference backend has it, so the results are the same
// bit for bit. The gates are in the order input, forget, cell, output.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

NNCLI_INLINE int64_t saturate(int64_t x, int bits) {
  const int64_t limit = int64_t(1) << (bits - 1);
  return lesser(greater(x, -limit), limit - 1);
}

// Shifts right, rounding ties away from zero.
NNCLI_INLINE int64_t shift_right(int64_t x, int shift) {
  return (x + (int64_t(1) << shift >> 1) - (x < 0 && shift)) >> shift;
}

NNCLI_INLINE int64_t scale(int64_t x, Multiplier by) {
  const int64_t raised = saturate(x * (int64_t(1) << lesser(greater(by.shift, 0), 31)), 32);
  return shift_right((raised * by.fraction + (1 << 30)) >> 31, greater(-by.shift, 0));
}

// The compiler vectorizes this plain loop with the instruction set's dot products.
NNCLI_INLINE int32_t sum_products(const uint8_t* x, const int8_t* weights, int64_t count) {
  int32_t sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += x[i] * weights[i];
  return sum;
}

// Multiplies two Q31 numbers, with rounding and saturation.
NNCLI_INLINE int64_t multiply(int64_t a, int64_t b) {
  return saturate((a * b + (1 << 30)) >> 31, 32);
}

// Returns 1 / sqrt(x), by Newton's method on x scaled into [2^27, 2^29).
Multiplier inverse_root(int64_t x) {
  if (x <= 1) return {INT32_MAX, 0};
  const int pairs = (29 - (64 - __builtin_clzll(x))) >> 1;
  const int64_t half = shift_right((pairs < 0 ? x >> -2 * pairs : x << 2 * pairs) >> 1, 1);
  int64_t guess = 1 << 28;
  for (int i = 0; i < 5; ++i) {
    const int64_t cube = saturate(multiply(multiply(guess, guess), guess) * 64, 32);
    guess = saturate((multiply(guess, 3 << 27) - multiply(half, cube)) * 8, 32);
  }
  constexpr int64_t kHalfRoot2 = 1518500250;
  return {int32_t(multiply(guess, kHalfRoot2) << greater(pairs - 11, 0)), lesser(pairs - 11, 0)};
}

void normalize(const FixedPointLstmArgs& args, int gate, int16_t* sums) {
  const int64_t units = args.units;
  int64_t total = 0, squares = 0;
  for (int64_t i = 0; i < units; ++i) total += sums[i], squares += sums[i] * sums[i];
  const int64_t mean = total * 1024 / units;
  const int64_t variance = (squares * ((1 << 20) / units) - mean * mean) / (1 << 20);
  const Multiplier root = inverse_root(variance < 1 ? args.least_variances[gate] : variance);
  for (int64_t i = 0, at = gate * units; i < units; ++i, ++at) {
    const int64_t weighted =
        scale(1024 * sums[i] - mean, root) * args.norms[at] + args.norm_bias[at];
    sums[i] = saturate(scale(shift_right(weighted, 10), args.from_norm[gate]), 16);
  }
}

// Adds a gate's peephole term, and applies its layer normalization. LiteRT takes a row of the cell
// to be as long as the output, even after a narrower projection, and so does this.
void finish_gate(const FixedPointLstmArgs& args, int gate, int64_t item, const int16_t* cell,
                 int16_t* sums) {
  const int64_t units = args.units, width = lesser(units, args.outputs), row = lesser(gate, 2);
  sums += gate * units;
  const int64_t count =
      args.peepholes && gate != 2 ? lesser(units, args.batch * width - item * units) : 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t peeped =
        int64_t(cell[i]) * args.peepholes[row * units + (item * units + i) % width];
    sums[i] = saturate(sums[i] + scale(peeped, args.from_cell[row]), 16);
  }
  if (args.norms) normalize(args, gate, sums);
}

void project(const FixedPointLstmArgs& args, const uint8_t* unprojected, uint8_t* hidden) {
  for (int64_t i = 0; i < args.outputs; ++i) {
    const int64_t total = int64_t(args.projection_bias[i]) +
                          sum_products(unprojected, args.projection + i * args.units, args.units);
    const int64_t quantized = saturate(scale(total, args.projected) + args.output_zero_point, 8);
    hidden[i] =
        lesser<int64_t>(greater<int64_t>(quantized, -args.output_limit), args.output_limit) + 128;
  }
}

}  // namespace

NNCLI_KERNEL(fixed_point_lstm, FixedPointLstmArgs) {
  const int64_t units = args.units, features = args.features, outputs = args.outputs;
  int16_t* sums = context.scratch_at<int16_t>(args.gates_offset);
  const auto gate = [&](const int16_t* table, int index, int64_t i) -> int64_t {
    return table[uint16_t(sums[index * units + i])];
  };
  const Range part = share(args.batch, tile);
  for (int64_t item = part.begin; item < part.end; ++item) {
    uint8_t* hidden = context.at<uint8_t>(args.hidden) + item * outputs;
    uint8_t* unprojected =
        args.projection ? context.scratch_at<uint8_t>(args.unprojected_offset) : hidden;
    int16_t* cell = context.at<int16_t>(args.cell) + item * units;
    for (int64_t step = 0; step < args.steps; ++step) {
      const int64_t row = (args.reverse ? args.steps - 1 - step : step) * args.batch + item;
      const uint8_t* x = context.at<uint8_t>(args.x) + row * features;
      for (int64_t i = 0; i < 4 * units; ++i) {
        const int64_t from_x_sum =
            int64_t(args.bias[i]) + sum_products(x, args.weights + i * features, features);
        const int64_t from_hidden_sum = int64_t(args.recurrent_bias[i]) +
                                        sum_products(hidden, args.recurrent + i * outputs, outputs);
        sums[i] = saturate(saturate(scale(from_x_sum, args.from_x[i]), 16) +
                               scale(from_hidden_sum, args.from_hidden[i]),
                           16);
      }
      for (int index = 0; index < 3; ++index) finish_gate(args, index, item, cell, sums);
      for (int64_t i = 0; i < units; ++i) {
        const int64_t forget = gate(args.sigmoid, 1, i);
        const int64_t input = args.coupled ? INT16_MAX - forget : gate(args.sigmoid, 0, i);
        const int64_t added = shift_right(input * gate(args.tanh, 2, i), args.cell_shift);
        const int64_t state = saturate(shift_right(forget * cell[i], 15) + added, 16);
        cell[i] = lesser<int64_t>(greater<int64_t>(state, -args.cell_limit), args.cell_limit);
      }
      finish_gate(args, 3, item, cell, sums);
      for (int64_t i = 0; i < units; ++i) {
        const int64_t product = gate(args.sigmoid, 3, i) * args.cell_tanh[uint16_t(cell[i])];
        unprojected[i] = saturate(scale(product, args.to_hidden) + args.hidden_zero_point, 8) + 128;
      }
      if (args.projection) project(args, unprojected, hidden);
      std::memcpy(context.at<uint8_t>(args.sequence) + row * outputs, hidden, outputs);
    }
  }
}

}  // namespace NNCLI_ISA
