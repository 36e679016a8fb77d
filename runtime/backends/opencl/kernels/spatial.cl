// Pooling and resampling. Each element of the dense output has a work item. Pairs are
// (height, width).

int2 taps_before(int2 distance, int2 taps, int2 dilations) {
  return min((max(distance, (int2)0) + dilations - 1) / dilations, taps);
}

// x is [batch, height, width, channels]. An average counts the positions from `first_counted` up
// to `end_counted`.
kernel void pool(int count, TENSOR(y), TENSOR(x), int pooling, int channels, int2 size,
                 int2 output_size, int2 taps, int2 strides, int2 dilations, int2 pads,
                 int2 first_counted, int2 end_counted) {
  int index = get_global_id(0);
  if (index >= count) return;
  int channel = next_coordinate(&index, channels);
  int column = next_coordinate(&index, output_size.y);
  int row = next_coordinate(&index, output_size.x);
  int image = index * x.strides[0] + channel * x.strides[3];
  int2 corner = (int2)(row, column) * strides - pads;
  float total = pooling == POOLING_MAX ? -INFINITY : 0;
  for (int i = 0; i < taps.x; i++) {
    float line = pooling == POOLING_MAX ? -INFINITY : 0;  // Short sums lose less.
    for (int j = 0; j < taps.y; j++) {
      int2 at = corner + (int2)(i, j) * dilations;
      if (!within(at, 0, size)) continue;
      float value = LOAD(x, image + at.x * x.strides[1] + at.y * x.strides[2]);
      if (pooling == POOLING_L2) value *= value;
      line = pooling == POOLING_MAX ? larger(line, value) : line + value;
    }
    total = pooling == POOLING_MAX ? larger(total, line) : total + line;
  }
  int2 counted = taps_before(end_counted - corner, taps, dilations) -
                 taps_before(first_counted - corner, taps, dilations);
  if (pooling != POOLING_MAX) total /= max(counted.x * counted.y, 1);
  STORE(y, get_global_id(0), pooling == POOLING_L2 ? sqrt(total) : total);
}

// Resample the middle axis of x. Each of the `length` positions there has `taps` sources.
kernel void resample(int count, TENSOR(y), TENSOR(x), TENSOR(sources), TENSOR(weights), int taps,
                     int length, int inner) {
  int index = get_global_id(0);
  if (index >= count) return;
  int line = next_coordinate(&index, inner) * x.strides[2];
  int first = next_coordinate(&index, length) * taps;
  line += index * x.strides[0];
  float total = -0.0f;  // Only this start leaves both zeros as they are.
  for (int tap = first; tap < first + taps; tap++) {
    float value = LOAD(x, line + ELEMENTS(int, sources)[tap] * x.strides[1]);
    total += value * ELEMENTS(float, weights)[tap];
  }
  STORE(y, get_global_id(0), total);
}
