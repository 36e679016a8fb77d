// Implements TFLite's detection post-processing for SSDs. Each tile is one image.
//
// Few boxes are kept out of thousands of anchors. So nothing is sorted: the best remaining score is
// found by a vectorized scan, and only that anchor's box is decoded and compared with those kept.
#include "kernel.h"

namespace NNCLI_ISA {
namespace {

struct Box {
  float top, left, bottom, right;
  float area() const { return (bottom - top) * (right - left); }
};

Box decode_box(const float* encoding, const float* anchor, const float* scales) {
  const float y = encoding[0] / scales[0] * anchor[2] + anchor[0],
              x = encoding[1] / scales[1] * anchor[3] + anchor[1];
  const float height = 0.5f * __builtin_expf(encoding[2] / scales[2]) * anchor[2];
  const float width = 0.5f * __builtin_expf(encoding[3] / scales[3]) * anchor[3];
  return {y - height, x - width, y + height, x + width};
}

float iou(Box a, Box b) {
  const float intersection = greater(0.0f, lesser(a.bottom, b.bottom) - greater(a.top, b.top)) *
                             greater(0.0f, lesser(a.right, b.right) - greater(a.left, b.left));
  return a.area() > 0 && b.area() > 0 ? intersection / (a.area() + b.area() - intersection) : 0;
}

// Returns the largest value, ignoring NaN.
float largest(const float* values, int64_t count) {
  Floats best = splat(-kInfinity);
  for_vectors(count, [&](int64_t at, int64_t n) {
    best = greater_number(first_lanes(load(values + at, n), n, -kInfinity), best);
  });
  return max_of(best);
}

// Returns the index of the first largest value and strikes it out, or -1 if none reaches `least`.
int64_t take_best(float* values, int64_t count, float least) {
  const float best = largest(values, count);
  for (int64_t i = 0; i < count && best >= least; ++i)
    if (values[i] == best) return values[i] = __builtin_nanf(""), i;
  return -1;
}

}  // namespace

NNCLI_KERNEL(detect, DetectionArgs) {
  const int64_t anchors = args.anchor_count,
                rows = args.max_detections * args.classes_per_detection;
  const float* encodings =
      context.at<float>(args.encodings) + tile.index * anchors * args.encoding_size;
  const float* scores = context.at<float>(args.scores) +
                        tile.index * anchors * args.scores_per_anchor + args.scores_per_anchor -
                        args.classes;
  Box* out_boxes = context.at<Box>(args.out_boxes) + tile.index * rows;
  float* out_classes = context.at<float>(args.out_classes) + tile.index * rows;
  float* out_scores = context.at<float>(args.out_scores) + tile.index * rows;
  for (int64_t i = 0; i < rows; ++i) out_boxes[i] = {}, out_classes[i] = out_scores[i] = 0;

  const int64_t rounds = args.per_class ? args.classes : 1;
  const int64_t limit =
      lesser(anchors, args.per_class ? args.detections_per_class : args.max_detections);
  Box* boxes = context.scratch_at<Box>(args.boxes_offset);
  KeptAnchor* kept = context.scratch_at<KeptAnchor>(args.kept_offset);
  float* candidates = context.scratch_at<float>(args.candidates_offset);
  int64_t count = 0;
  for (int32_t label = 0; label < rounds; ++label) {
    for (int64_t i = 0; i < anchors; ++i)
      candidates[i] = args.per_class ? scores[i * args.scores_per_anchor + label]
                                     : largest(scores + i * args.scores_per_anchor, args.classes);
    for (const int64_t first = count; count - first < limit;) {
      const int32_t anchor = take_best(candidates, anchors, args.score_threshold);
      if (anchor < 0) break;
      const Box box = decode_box(encodings + anchor * args.encoding_size,
                                 context.at<float>(args.anchors) + 4 * anchor, args.scales);
      int64_t rival = first;
      while (rival < count && iou(boxes[rival], box) <= args.iou_threshold) ++rival;
      if (rival == count) boxes[count] = box, kept[count++] = {anchor, label};
    }
  }

  const auto report = [&](int64_t row, int64_t found, int64_t label) {
    out_boxes[row] = boxes[found];
    out_classes[row] = label;
    out_scores[row] = scores[kept[found].anchor * args.scores_per_anchor + label];
  };
  const int64_t reported = lesser(count, args.max_detections);
  context.at<float>(args.out_count)[tile.index] = reported;
  for (int64_t i = 0; i < count && args.per_class; ++i)
    candidates[i] = scores[kept[i].anchor * args.scores_per_anchor + kept[i].label];
  for (int64_t row = 0; row < reported; ++row) {
    if (args.per_class) {
      const int64_t found = take_best(candidates, count, -kInfinity);
      report(row, found, kept[found].label);
      continue;
    }
    std::memcpy(candidates, scores + kept[row].anchor * args.scores_per_anchor,
                args.classes * sizeof(float));
    for (int64_t i = 0, label; i < args.classes_per_detection &&
                               (label = take_best(candidates, args.classes, -kInfinity)) >= 0;
         ++i)
      report(row * args.classes_per_detection + i, row, label);
  }
}

}  // namespace NNCLI_ISA
