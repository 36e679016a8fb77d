// Implements greedy non-maximum suppression (NMS), and soft NMS.
//
// `suppress` treats each class alone, and `list_kept` joins the results. The candidates are in a
// heap and not sorted, since suppression often stops after the best few.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

// Returns a key that sorts as the score does, with NaN lowest. The earlier box wins a tie.
uint64_t key_of(float score, uint32_t box) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, score + 0.0f);
  return uint64_t(score != score ? 0 : bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~box;
}

void sift_down(uint64_t* heap, int64_t size, int64_t at) {
  const uint64_t key = heap[at];
  for (int64_t child; (child = 2 * at + 1) < size; at = child) {
    child += child + 1 < size && heap[child + 1] > heap[child];
    if (heap[child] < key) break;
    heap[at] = heap[child];
  }
  heap[at] = key;
}

// Adds the box to the `count` kept ones unless it overlaps one, and returns whether it did. `kept`
// has a row for each field, so that a vector of boxes is compared at once.
bool try_to_keep(const SuppressionArgs& args, const float* box, float* kept, int64_t count) {
  const float y = args.centered ? box[2] / 2 : 0, x = args.centered ? box[3] / 2 : 0;
  const float y0 = box[0] - y, y1 = args.centered ? box[0] + y : box[2];
  const float x0 = box[1] - x, x1 = args.centered ? box[1] + x : box[3];
  const float fields[] = {lesser(y0, y1), lesser(x0, x1), greater(y0, y1), greater(x0, x1),
                          __builtin_fabsf((y1 - y0) * (x1 - x0))};
  static_assert(sizeof fields == kKeptBoxFields * sizeof(float));
  for (int64_t at = 0; at < count; at += kLanes) {
    const auto row = [&](int i) { return load(kept + i * args.max_kept + at, count - at); };
    const auto side = [&](int i) {
      return greater(Floats{},
                     lesser(row(i + 2), splat(fields[i + 2])) - greater(row(i), splat(fields[i])));
    };
    const Floats intersection = side(0) * side(1),
                 iou = intersection / (row(4) + fields[4] - intersection);
    if (max_of(first_lanes(iou > args.iou_threshold ? splat(1.0f) : Floats{}, count - at, 0)))
      return false;
  }
  for (int i = 0; i < kKeptBoxFields; ++i) kept[i * args.max_kept + count] = fields[i];
  return true;
}

}  // namespace

NNCLI_KERNEL(suppress, SuppressionArgs) {
  uint64_t* heap = context.scratch_at<uint64_t>(0);
  float* kept_boxes = context.scratch_at<float>(args.kept_boxes_offset);
  const Range part = share(args.batch * args.classes, tile);
  const bool takes_all = !args.has_score_threshold;
  for (int64_t row = part.begin; row < part.end; ++row) {
    const float* scores = context.at<float>(args.scores) + row * args.count;
    const float* boxes = context.at<float>(args.boxes) + row / args.classes * args.count * 4;
    int32_t* kept = context.at<int32_t>(args.kept) + row * (1 + args.max_kept);
    int64_t size = 0, count = 0;
    for_vectors(args.count, [&](int64_t at, int64_t n) {
      if (!takes_all &&
          !max_of(load(scores + at, n) > args.score_threshold ? splat(1.0f) : Floats{}))
        return;
      for (int64_t i = at; i < at + n; ++i)
        if (takes_all || scores[i] > args.score_threshold) heap[size++] = key_of(scores[i], i);
    });
    for (int64_t at = size / 2; at--;) sift_down(heap, size, at);
    while (size && count < args.max_kept) {
      const int64_t best = uint32_t(~heap[0]);
      heap[0] = heap[--size];
      sift_down(heap, size, 0);
      if (try_to_keep(args, boxes + 4 * best, kept_boxes, count)) kept[++count] = best;
    }
    kept[0] = count;
  }
}

NNCLI_KERNEL(list_kept, SuppressionArgs) {
  int64_t *rows = context.at<int64_t>(args.rows), count = 0;
  for (int64_t row = 0; row < args.batch * args.classes; ++row) {
    const int32_t* kept = context.at<int32_t>(args.kept) + row * (1 + args.max_kept);
    for (int32_t i = 1; i <= kept[0]; ++i, ++count, rows += 3)
      rows[0] = row / args.classes, rows[1] = row % args.classes, rows[2] = kept[i];
  }
  *context.at<int64_t>(args.row_count) = count;
}

// In soft NMS each kept box lowers the scores of those that it overlaps. So no order lasts, and
// every candidate is visited again.
NNCLI_KERNEL(select_boxes, SelectBoxesArgs) {
  const auto number = [&](int i) { return *context.at<float>(args.numbers[i]); };
  const float iou_threshold = number(0), score_threshold = number(1), sigma = number(2);
  const float *boxes = context.at<float>(args.boxes), *scores = context.at<float>(args.scores);
  const auto side = [=](int32_t a, int32_t b, int axis) {
    const float *p = boxes + 4 * int64_t(a) + axis, *q = boxes + 4 * int64_t(b) + axis;
    return greater(0.0f, lesser(greater(p[0], p[2]), greater(q[0], q[2])) -
                             greater(lesser(p[0], p[2]), lesser(q[0], q[2])));
  };
  const auto intersection = [=](int32_t a, int32_t b) { return side(a, b, 0) * side(a, b, 1); };
  ScoredBox *candidates = reinterpret_cast<ScoredBox*>(context.scratch), *end = candidates;
  for (int32_t box = 0; box < args.count; ++box)
    if (scores[box] > score_threshold) *end++ = {box, scores[box]};
  int32_t& count = *context.at<int32_t>(args.kept_count) = 0;
  for (int64_t at = 0; at < args.max_kept; ++at) {
    ScoredBox best = end == candidates ? ScoredBox{} : *candidates, *left = candidates;
    count += end != candidates;
    for (const ScoredBox* one = candidates; one < end; ++one)
      best = one->score > best.score ? *one : best;
    context.at<int32_t>(args.indices)[at] = best.box;
    context.at<float>(args.kept_scores)[at] = best.score;
    for (const ScoredBox* one = candidates; one < end; ++one) {
      const float both = intersection(best.box, one->box);
      const float iou =
          both > 0
              ? both / (intersection(best.box, best.box) + intersection(one->box, one->box) - both)
              : 0;
      const float score = one->score * (sigma > 0 ? __builtin_expf(-0.5f / sigma * iou * iou) : 1);
      if (one->box != best.box && iou < iou_threshold && score > score_threshold)
        *left++ = {one->box, score};
    }
    end = left;
  }
}

}  // namespace NNCLI_ISA
