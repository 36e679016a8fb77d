"""These layers are the rarer linear algebra: Einsum, determinants, inverses and DFTs."""

from string import ascii_letters

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..shapes import Dim, Shape, Symbol, axis_of, broadcast, differ


@with_parameters
class Einsum(Layer):
    """An Einsum is a tensor contraction. Every axis has a letter, and there is no ellipsis."""

    takes = "ifc"

    terms: tuple[str, ...]
    result: str

    def shape(self, *inputs: Tensor) -> Shape:
        require(len(inputs) <= 32, "it takes at most 32 inputs")
        letters = "".join(self.terms) + self.result
        require(set(letters) <= set(ascii_letters), "the equation must name axes by letters")
        require(len(set(self.result)) == len(self.result), "the result repeats an axis")
        sizes: dict[str, Dim] = {}
        for term, x in zip(self.terms, inputs, strict=True):
            require(len(term) == x.rank, f"'{term}' does not name {x.rank} axes")
            for letter, size in zip(term, x.shape, strict=True):
                require(not differ(size, x.shape[term.index(letter)]), "a diagonal is not square")
                (sizes[letter],) = broadcast((sizes.get(letter, 1),), (size,))
        require(sizes.keys() >= set(self.result), "the result has an axis that no input has")
        return tuple(sizes[letter] for letter in self.result)


@with_parameters
class Determinant(Layer):
    def shape(self, x: Tensor) -> Shape:
        require(x.rank >= 2 and not differ(*x.shape[-2:]), "it needs square matrices")
        return x.shape[:-2]


@with_parameters
class Inverse(Layer):
    """This layer inverts each matrix of the last two axes. A singular one gives NaNs."""

    takes = "f"

    def shape(self, x: Tensor) -> Shape:
        Determinant().shape(x)
        return x.shape


@with_parameters
class Dft(Layer):
    """A DFT transforms along `axis`. The last axis holds a real part, and maybe an imaginary one.

    The second input is the length to pad or cut to. `one_sided` leaves out the mirrored half of a
    real signal's spectrum: of the output, or with `inverse` of the input.

    ONNX has no atan2, so exporters write a phase as atan(imaginary / real), and correct it by the
    parts' signs. That is NaN at zero, and -pi on the negative real axis, where the model was
    trained with 0 and +pi. So a forward transform adds one rounding error, 2^-53 times the signal's
    L1 norm, to the real part of a zero bin, and to the imaginary part of a negative real one.
    """

    index_inputs = (1,)
    sizing_inputs = (1,)

    axis: int
    inverse: bool = False
    one_sided: bool = False

    def shape(self, x: Tensor, length: Tensor | None = None) -> Shape:
        axis = axis_of(self.axis, x.rank)
        require(axis < x.rank - 1, "the last axis is for the real and imaginary parts")
        require(not differ(x.shape[-1], 1) or x.shape[-1] == 2, "the last axis must be 1 or 2")
        real = self.inverse and self.one_sided
        size = (x.shape[axis] - 1) * 2 if real else x.shape[axis]
        if length is not None:
            size = Symbol() if length.value is None else length.integer
        require(isinstance(size, Symbol) or size > 0, "the length must be positive")
        if self.one_sided and not self.inverse:
            size = size // 2 + 1
        return (*x.shape[:axis], size, *x.shape[axis + 1 : -1], 1 if real else 2)
