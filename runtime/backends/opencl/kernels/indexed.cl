// Kernels that move elements by indices that a tensor gives. All the tensors are dense.
// A wrong index is clamped here, and the host learns of it from `find_outside`.

// Each work item gives one of its numbers that lies outside the range, or else one within.
kernel void find_outside(int count, TENSOR(y), TENSOR(x), int size, int low, int end) {
  int item = get_global_id(0);
  if (item >= count) return;
  long found = LOAD_INTEGER(x, item);
  for (int at = item; at < size; at += count) {
    long number = LOAD_INTEGER(x, at);
    if (number < low || number >= end) found = number;
  }
  ELEMENTS(long, y)[item] = found;
}

// x is [batch, outer, length, inner], and the indices are [batch, taken].
kernel void gather(int count, TENSOR(y), TENSOR(x), TENSOR(indices), int outer, int length,
                   int taken, int inner, int element_bytes) {
  int line = get_global_id(0);
  if (line >= count) return;
  int element = next_coordinate(&line, inner);
  int which = next_coordinate(&line, taken);
  long index = LOAD_INTEGER(indices, line / outer * taken + which);
  int source = clamp(index < 0 ? index + length : index, 0L, length - 1L);
  STORE_BITS(y, get_global_id(0), LOAD_BITS(x, (line * length + source) * inner + element));
}

// The tensors are [batch, heads, time, size], with the times `room`, `added` and `cached`.
kernel void append(int count, TENSOR(y), TENSOR(fresh), TENSOR(cache), TENSOR(starts), int heads,
                   int room, int added, int cached, int size, int element_bytes) {
  int head = get_global_id(0);
  if (head >= count) return;
  int element = next_coordinate(&head, size);
  int time = next_coordinate(&head, room);
  int start = clamp(LOAD_INTEGER(starts, head / heads), 0L, (long)cached);
  ulong bits = 0;
  if (time < start)
    bits = LOAD_BITS(cache, (head * cached + time) * size + element);
  else if (time - start < added)
    bits = LOAD_BITS(fresh, (head * added + time - start) * size + element);
  STORE_BITS(y, get_global_id(0), bits);
}
