"""These layers work on strings, which are Python objects in an array."""

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..quantization import DType
from ..shapes import Shape, Symbol
from ..types import BOOL, FLOAT32, INT64, STRING
from .elementwise import Pointwise


@with_parameters
class FullMatch(Pointwise):
    """This layer tests whether a regular expression, in RE2's syntax, matches each whole string."""

    takes = "s"

    pattern: str

    def dtype(self, x: Tensor) -> DType:
        require(x.dtype == STRING, "it needs strings")
        return BOOL


@with_parameters
class SplitStrings(Layer):
    """This layer splits as str.split does. It gives the parts, padded with "", and their counts."""

    takes = "s"
    sizing_inputs = (0,)

    delimiter: str | None
    most_splits: int

    def dtype(self, x: Tensor) -> list[DType]:
        require(x.dtype == STRING, "it needs strings")
        return [STRING, INT64]

    def shape(self, x: Tensor) -> list[Shape]:
        return [(*x.shape, Symbol()), x.shape]


@with_parameters
class Tokenize(Layer):
    """This layer cuts each string into tokens, along a new last axis that is filled with `padding`.

    Tokens are what is left once each of `separators` has split the string in order, or without any
    the matches of `token`. All are RE2's patterns, of which the longest match counts. With `marks`,
    the control characters STX and ETX stand around each string's tokens, unless no string has any.
    """

    takes = "s"
    sizing_inputs = (0,)

    separators: tuple[str, ...]
    token: str
    least_length: int
    marks: bool
    padding: str

    def shape(self, x: Tensor) -> Shape:
        return (*x.shape, Symbol())


@with_parameters
class NormalizeWords(Layer):
    """This layer drops stop words from one row, and changes the case.

    If no word is left, it gives one empty string.
    """

    takes = "s"
    sizing_inputs = (0,)

    stop_words: frozenset[str]
    case_sensitive: bool
    case: str | None  # This names the method of `str` that changes each word's case.

    def shape(self, x: Tensor) -> Shape:
        require(x.dtype == STRING and x.rank in (1, 2), "it needs one row of strings")
        return (*x.shape[:-1], Symbol())


@with_parameters
class CountNgrams(Layer):
    """This layer counts each n-gram in each row, with up to `most_skips` between its items."""

    takes = "is"
    # Each n-gram is paired with the column that counts it.
    ngrams: tuple[tuple[tuple[int | str, ...], int], ...]
    columns: int
    most_skips: int

    def dtype(self, x: Tensor) -> DType:
        return FLOAT32

    def shape(self, x: Tensor) -> Shape:
        require(x.rank in (1, 2), "it needs a row, or a batch of rows")
        return (*x.shape[:-1], self.columns)
