"""Elementwise layers treat each element alone. Their inputs broadcast as in NumPy.

The function is a parameter of `Unary` or `Binary`, and not a class of its own, so one rule or one
workload covers them all.
"""

from enum import Enum, auto

from ..errors import require
from ..graph import Tensor
from ..layer import ANY_KIND, UNBOUNDED, Bounds, with_parameters
from ..quantization import DType
from ..shapes import Shape, broadcast
from ..types import BOOL
from .traits import Clamping, Inputs, RowWise, Transposable


class Function(Enum):
    """This is the function of a Unary layer. The formulas show how it uses alpha and beta."""

    ABS = auto()
    ACOS = auto()
    ACOSH = auto()
    ASIN = auto()
    ASINH = auto()
    ATAN = auto()
    ATANH = auto()
    CEIL = auto()
    CLAMP = auto()  # min(max(x, alpha), beta): ReLU and its bounded kin
    COS = auto()
    COSH = auto()
    ELU = auto()  # x if x > 0, else alpha * (exp(x) - 1)
    ERF = auto()
    EXP = auto()
    EXPM1 = auto()
    FLOOR = auto()
    GELU = auto()
    GELU_TANH = auto()
    HARD_SIGMOID = auto()  # alpha * x + beta, clamped to [0, 1]
    HARD_SWISH = auto()
    IMAG = auto()
    IS_INF = auto()
    IS_NAN = auto()
    LEAKY_RELU = auto()  # x if x > 0, else alpha * x
    LINEAR = auto()  # alpha * x + beta, with the product rounded first
    LOG = auto()
    LOG1P = auto()
    NEG = auto()
    NOT = auto()  # It is logical on booleans, and bitwise on integers.
    REAL = auto()
    RECIPROCAL = auto()
    ROUND = auto()  # Ties go to even.
    RSQRT = auto()
    SIGMOID = auto()
    SIGN = auto()
    SILU = auto()
    SIN = auto()
    SINH = auto()
    SOFTPLUS = auto()
    SQRT = auto()
    SQUARE = auto()
    TAN = auto()
    TANH = auto()


class Op(Enum):
    """This is the operation of a Binary layer on its inputs a and b."""

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # Integers round towards zero.
    FLOOR_DIV = auto()  # It floors the exact quotient, not the rounded one.
    FLOOR_MOD = auto()  # The result has the divisor's sign.
    TRUNCATE_MOD = auto()  # The result has the dividend's sign.
    MAX = auto()
    MIN = auto()
    POW = auto()  # The exponent may have another dtype.
    SQUARED_DIFFERENCE = auto()
    PRELU = auto()  # a if a > 0, else a * b
    ATAN2 = auto()
    AND = auto()  # These three are logical on booleans, and bitwise on integers.
    OR = auto()
    XOR = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    EQUAL = auto()
    NOT_EQUAL = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    GREATER = auto()
    GREATER_EQUAL = auto()


COMPARISONS = frozenset(
    {Op.EQUAL, Op.NOT_EQUAL, Op.LESS, Op.LESS_EQUAL, Op.GREATER, Op.GREATER_EQUAL}
)
_SINGULAR = {
    Function.ACOS,
    Function.ACOSH,
    Function.ASIN,
    Function.ATANH,
    Function.LOG,
    Function.LOG1P,
    Function.RECIPROCAL,
    Function.RSQRT,
    Function.SQRT,
}
# These functions take other kinds of dtype than the default, which is integers and floats.
_FUNCTION_KINDS = {Function.NOT: "bi", Function.ABS: "bifc"} | dict.fromkeys(
    [Function.REAL, Function.IMAG, Function.NEG, Function.SQUARE, Function.EXP, Function.SQRT],
    "ifc",
)
_OP_KINDS = {
    **dict.fromkeys([*COMPARISONS, Op.ADD], ANY_KIND),
    **dict.fromkeys([Op.MUL, Op.MAX, Op.MIN], "bifc"),
    **dict.fromkeys([Op.SUB, Op.DIV], "ifc"),
    **dict.fromkeys([Op.AND, Op.OR, Op.XOR], "bi"),
    **dict.fromkeys([Op.SHIFT_LEFT, Op.SHIFT_RIGHT], "i"),
}


def camel_case(member: Enum) -> str:
    return member.name.title().replace("_", "")


class Elementwise(Transposable):
    """An elementwise layer mixes no axes, and all of its inputs are data."""

    data_inputs = slice(None)

    def mixed_axes(self, inputs: Inputs) -> tuple[int, ...]:
        return ()


@with_parameters
class Pointwise(Elementwise):
    """A pointwise layer is an elementwise one whose output has the shape of its first input."""

    def shape(self, x: Tensor, *_: Tensor | None) -> Shape:
        return x.shape


@with_parameters
class Unary(Pointwise, RowWise):
    takes_quantized = True

    function: Function
    alpha: float = 0.0
    beta: float = 0.0

    @property
    def kind(self) -> str:
        return camel_case(self.function)

    def element_kinds(self) -> str:
        return _FUNCTION_KINDS.get(self.function, "if")

    def dtype(self, x: Tensor) -> DType:
        if self.function in (Function.IS_INF, Function.IS_NAN):
            return BOOL
        if x.dtype.kind == "c" and self.function in (Function.ABS, Function.REAL, Function.IMAG):
            part: DType = x.dtype.type(0).real.dtype
            return part
        return x.real_dtype

    @property
    def is_discontinuous(self) -> bool:
        return self.function in (Function.FLOOR, Function.CEIL, Function.ROUND, Function.SIGN)

    @property
    def singular_inputs(self) -> tuple[int, ...]:
        return (0,) if self.function in _SINGULAR else ()

    def is_identity(self, inputs: Inputs, output: Tensor) -> bool:
        return self in (Unary(Function.LINEAR, 1, 0), Unary(Function.CLAMP, *UNBOUNDED))


@with_parameters
class Binary(Elementwise, RowWise, Clamping):
    takes_quantized = True

    op: Op
    clamp: Bounds = UNBOUNDED

    @property
    def kind(self) -> str:
        return camel_case(self.op)

    def element_kinds(self) -> str:
        kinds = _OP_KINDS.get(self.op, "if")
        return kinds if self.clamp == UNBOUNDED else "".join(k for k in kinds if k in "if")

    def dtype(self, a: Tensor, b: Tensor) -> DType:
        if a.real_dtype != b.real_dtype and self.op is not Op.POW:
            require(False, f"the inputs' types differ: {a.real_dtype} and {b.real_dtype}")
        return BOOL if self.op in COMPARISONS else a.real_dtype

    def shape(self, a: Tensor, b: Tensor) -> Shape:
        return broadcast(a.shape, b.shape)

    @property
    def is_discontinuous(self) -> bool:
        return self.op in COMPARISONS or self.op in (Op.FLOOR_DIV, Op.FLOOR_MOD, Op.TRUNCATE_MOD)

    @property
    def singular_inputs(self) -> tuple[int, ...]:
        return {Op.DIV: (1,), Op.POW: (0, 1), Op.ATAN2: (0, 1)}.get(self.op, ())

    @property
    def commutes(self) -> bool:
        return self.op in (Op.ADD, Op.MUL, Op.MAX, Op.SQUARED_DIFFERENCE)


@with_parameters
class Select(Elementwise):
    takes = ANY_KIND

    def dtype(self, condition: Tensor, then: Tensor, otherwise: Tensor) -> DType:
        require(condition.dtype == BOOL, "the condition must be boolean")
        require(then.real_dtype == otherwise.real_dtype, "the two choices' types differ")
        return then.real_dtype

    def shape(self, condition: Tensor, then: Tensor, otherwise: Tensor) -> Shape:
        return broadcast(condition.shape, broadcast(then.shape, otherwise.shape))
