"""These layers do non-maximum suppression: they pick the best of overlapping boxes.

A box is the (y, x) of two opposite corners, and overlap is intersection over union. TFLite's two
forms and ONNX's differ in their inputs and outputs, so each has a layer.
"""

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape, Symbol, differ, product
from ..types import FLOAT32, INT32, INT64
from .recurrent import expect
from .traits import Inputs


def _check_single(*limits: Tensor | None) -> None:
    sizes = [product(t.shape) for t in limits if t and t.info.shape is not None]
    require(not any(differ(size, 1) for size in sizes), "each limit must be one number")


@with_parameters
class DetectionPostProcess(Layer):
    """This is the last stage of an SSD, which decodes the boxes and then suppresses overlaps.

    It takes encodings [batch, anchors, 4 or more], scores [batch, anchors, columns] whose last
    `classes` columns count, and anchors [anchors, 4] as centre and size. It gives boxes, classes
    and scores, best first and padded with zeros, then the number of detections.
    """

    data_inputs = slice(2)

    classes: int
    max_detections: int
    # Without `per_class`, boxes compete by their best score, and each reports this many classes.
    classes_per_detection: int
    # With `per_class`, each class is suppressed alone, and keeps at most this many boxes.
    detections_per_class: int
    per_class: bool
    score_threshold: float
    iou_threshold: float
    # The encodings' y, x, height and width are divided by these.
    scales: tuple[float, float, float, float]

    def dtype(self, encodings: Tensor, scores: Tensor, anchors: Tensor) -> list[DType]:
        return [FLOAT32] * 4

    def shape(self, encodings: Tensor, scores: Tensor, anchors: Tensor) -> list[Shape]:
        require(
            min(self.classes, self.classes_per_detection) > 0 and self.max_detections >= 0,
            "the numbers of classes and detections must be positive",
        )
        require(
            encodings.rank == scores.rank == 3
            and anchors.rank == 2
            and not any(map(differ, encodings.shape[:2], scores.shape))
            and not any(map(differ, anchors.shape, (encodings.shape[1], 4))),
            "it needs an encoding and scores for each anchor",
        )
        (batch, _, width), columns = encodings.shape, scores.shape[2]
        require(not isinstance(width, int) or width >= 4, "an encoding needs 4 numbers")
        require(
            not isinstance(columns, int) or columns >= self.classes,
            f"there are {columns} scores for {self.classes} classes",
        )
        rows = self.max_detections * self.classes_per_detection
        return [(batch, rows, 4), (batch, rows), (batch, rows), (batch,)]

    def mixed_axes(self, inputs: Inputs) -> tuple[int, ...]:
        return 1, 2


@with_parameters
class SelectBoxes(Layer):
    """This is non-maximum suppression of one class, into outputs of a fixed size.

    It takes boxes [count, 4], scores [count], then scalars: the most boxes to keep, the overlap
    that suppresses, the score to exceed, and optionally a sigma by which smaller overlaps lower
    a score. It gives indices and scores, both padded with zeros, and how many are valid.
    """

    index_inputs = (2,)
    sizing_inputs = (2,)

    def dtype(self, *inputs: Tensor) -> list[DType]:
        return [INT32, FLOAT32, INT32]

    def shape(
        self, boxes: Tensor, scores: Tensor, limit: Tensor, *rest: Tensor | None
    ) -> list[Shape]:
        _check_single(*rest)
        require(scores.rank == 1, "the scores must be a vector")
        expect(boxes, (scores.shape[0], 4), "boxes")
        rows = (Symbol(),) if limit.value is None else limit.ints
        require(
            len(rows) == 1 and (isinstance(rows[0], Symbol) or rows[0] >= 0),
            "the most boxes to keep must be one number, and not negative",
        )
        return [rows, rows, ()]


@with_parameters
class NonMaxSuppression(Layer):
    """This layer suppresses within each batch and class. It gives rows of batch, class and box.

    It takes boxes [batch, count, 4] as two opposite corners, or with `centered` as a centre and
    a size, and scores [batch, classes, count]. Then come, optionally, the most boxes to keep for
    a class, the greatest overlap to allow, and the score that a box must exceed.
    """

    sizing_inputs = (2, 3, 4)
    sized_by_data = True

    centered: bool = False

    def dtype(self, *inputs: Tensor | None) -> DType:
        return INT64

    def shape(self, boxes: Tensor, scores: Tensor, *limits: Tensor | None) -> Shape:
        _check_single(*limits)
        if boxes.info.shape is not None and scores.info.shape is not None:
            require(
                boxes.rank == scores.rank == 3
                and not any(map(differ, boxes.shape, (scores.shape[0], scores.shape[2], 4))),
                "it needs boxes of [batch, count, 4] and scores of [batch, classes, count]",
            )
        return Symbol(), 3
