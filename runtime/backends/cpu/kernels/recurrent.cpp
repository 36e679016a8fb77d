// Runs the time loop of RNN, GRU and LSTM layers. Each tile takes some of the batch's sequences.
//
// A GEMM has computed the input's share of the gates beforehand. Each time step multiplies the
// hidden state by the recurrent weights, adds that share in the epilogue, and applies the gates. An
// LSTM's gates are in the order input, forget, cell, output; a GRU's are update, reset, candidate.
#include "../simd/math.h"
#include "fold.h"
#include "gemm.h"

namespace NNCLI_ISA {
namespace {

// This is one time step of a tile's sequences.
struct TimeStep {
  const RecurrentArgs& args;
  const Context& context;
  Range part;
  int64_t time;
  const float* input_gates;
  float* hidden;
  float* next;  // This gets the new hidden state, in the output sequence.

  const float* data(const OptionalVector& vector) const {
    return vector.is_given ? context.at<float>(vector.data) : nullptr;
  }

  bool has_ended(int64_t row) const {
    return args.lengths.is_given &&
           time >= context.at<int64_t>(args.lengths.data)[part.begin + row];
  }

  // Multiplies the state by the weights. Odd time steps go through the blocks of panels backwards,
  // and so start on those that are still in the cache.
  void multiply(const float* state, const Weights& weights, const float* bias,
                const Destination& to) const {
    constexpr int64_t kBlockBytes = 128 * 1024;
    Epilogue epilogue = plain_epilogue();
    Panels panels{context.at<float>(weights.data), weights.columns, weights.vectors, 0};
    const int64_t count = panel_count(panels);
    panels.block = greater<int64_t>(kBlockBytes / (weights.depth * weights.vectors * kBytes), 1);
    const int64_t blocks = divide_up(count, panels.block);
    for (int64_t at = 0; at < blocks; ++at) {
      const int64_t first = (time % 2 ? blocks - 1 - at : at) * panels.block;
      multiply_float32(plain_rows(state, part.size(), weights.depth, weights.depth), panels,
                       {first, lesser(first + panels.block, count)}, epilogue, to);
    }
    for (int64_t row = 0; bias && row < part.size(); ++row)
      add(static_cast<float*>(to.y) + row * to.stride, bias, weights.columns);
  }

  static void add(float* y, const float* x, int64_t count) {
    for_vectors(
        count, [&](int64_t at, int64_t n) { store(y + at, load(y + at, n) + load(x + at, n), n); });
  }

  static void clip(float* y, int64_t rows, int64_t columns, int64_t stride, float bound) {
    if (bound != kInfinity) activate({Function::CLAMP, -bound, bound}, y, y, rows, columns, stride);
  }

  void gate(int activation, float* sums, int64_t rows, int64_t columns, int64_t stride) const {
    clip(sums, rows, columns, stride, args.gate_clip);
    activate(args.activations[activation], sums, sums, rows, columns, stride);
  }
};

// Calls body(step) for each time step. A sequence that has ended keeps its state, and gives zeros.
template <class Body>
void scan(const RecurrentArgs& args, const Context& context, Tile tile, int gates, Body body) {
  const Range part = share(args.batch, tile);
  const int64_t outputs = args.outputs;
  for (int64_t at = 0; at < args.steps && part.size(); ++at) {
    const int64_t time = args.first + (args.reverse ? args.steps - 1 - at : at);
    const int64_t row = time * args.batch + part.begin;
    const TimeStep step{args,
                        context,
                        part,
                        time,
                        context.at<float>(args.input_gates) + row * gates * args.units,
                        context.at<float>(args.hidden) + part.begin * outputs,
                        context.at<float>(args.sequence) + row * outputs};
    body(step);
    for (int64_t i = 0; i < part.size(); ++i) {
      auto* next = reinterpret_cast<uint8_t*>(step.next + i * outputs);
      if (step.has_ended(i))
        fill_bytes(next, 0, 4 * outputs);
      else
        copy_bytes(reinterpret_cast<uint8_t*>(step.hidden + i * outputs), next, 4 * outputs);
    }
  }
}

// Updates a standard LSTM cell in one pass, with its activations inlined.
void plain_cell(const RecurrentArgs& args, const float* sums, float* cell, float* y) {
  for_vectors(args.units, [&](int64_t at, int64_t n) {
    const auto gate = [&](int index) { return load(sums + index * args.units + at, n); };
    const Floats kept = sigmoid(gate(1)) * load(cell + at, n);
    const Floats state =
        clamp(fma(sigmoid(gate(0)), tanh(gate(2)), kept), -args.cell_clip, args.cell_clip);
    store(cell + at, state, n);
    store(y + at, sigmoid(gate(3)) * tanh(state), n);
  });
}

// Updates an LSTM cell with any activations, peepholes, layer normalization or coupled gates.
void general_cell(const TimeStep& step, float* sums, float* cell, float* y) {
  const RecurrentArgs& args = step.args;
  const int64_t units = args.units;
  const auto gate = [&](int index) {
    float* values = sums + index * units;
    if (const float* peepholes = step.data(args.peepholes); peepholes && index != 2) {
      peepholes += lesser(index, 2) * units;
      for_vectors(units, [&](int64_t at, int64_t n) {
        store(values + at, fma(load(cell + at, n), load(peepholes + at, n), load(values + at, n)),
              n);
      });
    }
    if (const float* norms = step.data(args.norms)) {
      const float mean = sum_row(values, units, [](Floats v) { return v; }) / units;
      const float variance =
          sum_row(values, units, [=](Floats v) { return (v - mean) * (v - mean); }) / units;
      const float factor = 1 / __builtin_sqrtf(variance + 1e-8f);
      for (int64_t i = 0; i < units; ++i)
        values[i] = (values[i] - mean) * factor * norms[index * units + i];
    }
    if (const float* bias = step.data(args.norm_bias))
      TimeStep::add(values, bias + index * units, units);
    step.gate(index == 2, values, 1, units, 0);
    return values;
  };
  const float *input = gate(0), *forget = gate(1), *candidate = gate(2);
  for_vectors(units, [&](int64_t at, int64_t n) {
    const Floats keep = load(forget + at, n),
                 take = args.coupled ? 1.0f - keep : load(input + at, n);
    const Floats state = keep * load(cell + at, n) + take * load(candidate + at, n);
    store(cell + at, clamp(state, -args.cell_clip, args.cell_clip), n);
  });
  const float* output = gate(3);
  activate(args.activations[2], y, cell, 1, units, 0);
  for_vectors(units, [&](int64_t at, int64_t n) {
    store(y + at, load(y + at, n) * load(output + at, n), n);
  });
}

}  // namespace

NNCLI_KERNEL(rnn, RecurrentArgs) {
  scan(args, context, tile, 1, [&](const TimeStep& step) {
    step.multiply(step.hidden, args.weights, nullptr, {step.next, args.units, step.input_gates});
    step.gate(0, step.next, step.part.size(), args.units, args.units);
  });
}

NNCLI_KERNEL(lstm, RecurrentArgs) {
  const int64_t units = args.units;
  float* sums = context.scratch_at<float>(args.gates_offset);
  scan(args, context, tile, 4, [&](const TimeStep& step) {
    const int64_t count = step.part.size();
    float* unprojected =
        args.second.columns ? context.scratch_at<float>(args.unprojected_offset) : step.next;
    step.multiply(step.hidden, args.weights, nullptr, {sums, 4 * units, step.input_gates});
    for (int64_t i = 0; i < count; ++i) {
      float *cell = context.at<float>(args.cell) + (step.part.begin + i) * units,
            *y = unprojected + i * units;
      if (step.has_ended(i))
        fill_bytes(reinterpret_cast<uint8_t*>(y), 0, 4 * units);
      else if (args.is_plain)
        plain_cell(args, sums + i * 4 * units, cell, y);
      else
        general_cell(step, sums + i * 4 * units, cell, y);
    }
    if (!args.second.columns) return;
    step.multiply(unprojected, args.second, step.data(args.second_bias), {step.next, args.outputs});
    TimeStep::clip(step.next, count, args.outputs, args.outputs, args.projection_clip);
  });
}

NNCLI_KERNEL(gru, RecurrentArgs) {
  const int64_t units = args.units, line = 3 * units;
  float* sums = context.scratch_at<float>(args.gates_offset);
  float *resets = sums + units, *candidates = sums + 2 * units;
  scan(args, context, tile, 3, [&](const TimeStep& step) {
    const int64_t count = step.part.size();
    // Calls body(offset among the gates, offset in a state, count) for each vector.
    const auto for_units = [&](auto body) NNCLI_INLINE_LAMBDA {
      for (int64_t i = 0; i < count; ++i)
        for_vectors(units, [&](int64_t at, int64_t n) { body(i * line + at, i * units + at, n); });
    };
    step.multiply(step.hidden, args.weights, nullptr, {sums, line, step.input_gates});
    step.gate(0, sums, count, 2 * units, line);
    if (!args.reset_after)
      for_units([&](int64_t gate, int64_t unit, int64_t n) {
        store(step.next + unit, load(step.hidden + unit, n) * load(resets + gate, n), n);
      });
    step.multiply(args.reset_after ? step.hidden : step.next, args.second,
                  step.data(args.second_bias), {candidates, line});
    for_units([&](int64_t gate, int64_t, int64_t n) {
      const Floats reset = args.reset_after ? load(resets + gate, n) : splat(1.0f);
      store(candidates + gate,
            reset * load(candidates + gate, n) + load(step.input_gates + 2 * units + gate, n), n);
    });
    step.gate(1, candidates, count, units, line);
    for_units([&](int64_t gate, int64_t unit, int64_t n) {
      const Floats candidate = load(candidates + gate, n);
      store(step.next + unit,
            fma(load(sums + gate, n), load(step.hidden + unit, n) - candidate, candidate), n);
    });
  });
}

}  // namespace NNCLI_ISA
