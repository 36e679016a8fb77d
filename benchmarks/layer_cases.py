"""Has the cases of layers.py: a few ONNX operators each, at sizes that real models use.

A name with a capital letter is a constant, and any other an input. Outputs start with y.
"""

from typing import Any

import numpy as np

Arrays = dict[str, Any]
CASES: dict[str, tuple[str, Arrays]] = {}
_rng = np.random.default_rng(0)


def case(name: str, text: str, **arrays: Any) -> None:
    CASES[name] = text, {key: np.asarray(value) for key, value in arrays.items()}


def real(*shape: int, dtype: str = "float32") -> Any:
    return _rng.standard_normal(shape).astype(dtype)


def weights(*shape: int, dtype: str = "float32") -> Any:
    return (real(*shape) / np.sqrt(max(shape))).astype(dtype)


def whole(end: int, *shape: int, dtype: str = "int64") -> Any:
    return _rng.integers(0, end, shape).astype(dtype)


def boxes(count: int, side: float) -> Any:
    corners = _rng.uniform(0, 0.8 * side, (count, 2))
    return np.hstack([corners, corners + _rng.uniform(1, side / 5, (count, 2))]).astype("float32")


# fmt: off
HALF, BYTE, SAME = "float16", "uint8", "pads = [1, 1, 1, 1]"
case("float16 MatMul", "y = MatMul(x, W)", x=real(128, 512, dtype=HALF),
     W=weights(512, 512, dtype=HALF))
case("float16 Conv", f"y = Conv<{SAME}>(x, W)", x=real(1, 64, 56, 56, dtype=HALF),
     W=weights(64, 64, 3, 3, dtype=HALF))
case("dynamic ConvInteger", f"""q, s, z = DynamicQuantizeLinear(x)
     n = ConvInteger<{SAME}>(q, W, z, Z)  r = Cast<to = 1>(n)  t = Mul(s, S)  y = Mul(r, t)""",
     x=real(1, 64, 56, 56), W=64 + whole(128, 64, 64, 3, 3, dtype=BYTE), Z=np.uint8(128),
     S=np.float32(0.01))
case("dynamic depthwise ConvInteger", f"""q, s, z = DynamicQuantizeLinear(x)
     n = ConvInteger<{SAME}, group = 96>(q, W, z, Z)  r = Cast<to = 1>(n)  t = Mul(s, S)
     y = Mul(r, t)""", x=real(1, 96, 56, 56), W=64 + whole(128, 96, 1, 3, 3, dtype=BYTE),
     Z=np.uint8(128), S=np.float32(0.01))
case("ConvInteger", f"y = ConvInteger<{SAME}>(x, W, z)", x=whole(256, 1, 64, 28, 28, dtype=BYTE),
     W=whole(128, 64, 64, 3, 3, dtype=BYTE), z=np.uint8(120))
case("MatMulInteger", "y = MatMulInteger(x, W, z, Z)", x=whole(256, 128, 512, dtype=BYTE),
     W=whole(256, 512, 512, dtype=BYTE), z=np.uint8(120), Z=np.uint8(128))
for rows, level in ((1, 4), (64, 4), (1, 0), (64, 0)):
    case(f"MatMulNBits, {rows} x 2048 x 2048, accuracy {level}", f"""y = com.microsoft.MatMulNBits
         <K = 2048, N = 2048, bits = 4, block_size = 32, accuracy_level = {level}>(x, W, S)""",
         x=real(rows, 2048), W=whole(256, 2048, 64, 16, dtype=BYTE), S=abs(weights(2048 * 64)))

case("Gather of rows", "y = Gather(T, i)", T=real(30000, 384), i=whole(30000, 1, 512))
case("Gather of columns", "y = Gather<axis = 1>(x, i)", x=real(512, 512), i=whole(512, 300))
case("GatherElements", "y = GatherElements<axis = 2>(x, i)", x=real(6, 128, 512),
     i=whole(512, 6, 128, 128))
case("GatherND", "y = GatherND(x, i)", x=real(64, 64, 32), i=whole(64, 4000, 2))
case("ScatterND", "y = ScatterND(x, i, u)", x=real(16, 64, 33),
     i=np.argwhere(np.ones((16, 32, 33))), u=real(16 * 32 * 33))
case("ScatterND of rows", "y = ScatterND(x, i, u)", x=real(2000, 256),
     i=np.arange(0, 2000, 4)[:, None], u=real(500, 256))
case("ScatterElements", 'y = ScatterElements<reduction = "add">(x, i, u)', x=real(1000, 64),
     i=whole(1000, 4000, 1).repeat(64, 1), u=real(4000, 64))
case("ReverseSequence", "y = ReverseSequence(x, n)", x=real(100, 16, 128), n=1 + whole(100, 16))
case("TopK, 10 of 100,000", "y, y2 = TopK(x, K)", x=real(1, 100000), K=[10])
case("TopK, 300 of 8,400", "y, y2 = TopK(x, K)", x=real(1, 8400), K=[300])
case("TopK, 2 of 8 in each row", "y, y2 = TopK(x, K)", x=real(4096, 8), K=[2])
case("TopK that sorts", "y, y2 = TopK(x, K)", x=real(16, 2000), K=[2000])
case("MatMul with TopK", "s = MatMul(x, W)  y, y2 = TopK(s, K)", x=real(8, 128),
     W=real(128, 20000), K=[10])
case("ArgMax", "y = ArgMax<axis = 1>(x)", x=real(1, 21, 256, 256))
case("Unique", "y, y2, y3, y4 = Unique(x)", x=whole(1000, 20000))
case("NonZero", "y = NonZero(x)", x=real(300, 400) > 1)
case("NonMaxSuppression", "y = NonMaxSuppression(b, s, K, O, S)", b=boxes(8400, 640)[None],
     s=real(1, 80, 8400), K=[100], O=np.float32(0.5), S=np.float32(3))
case("CumSum along rows", "y = CumSum(x, A)", x=real(256, 1024), A=1)
case("CumSum down columns", "y = CumSum(x, A)", x=whole(9, 512, 256), A=0)
case("Range", "y = Range(Z, n, S)", Z=0, n=100000, S=1)
case("RandomNormalLike", "r = RandomNormalLike(x)  y = IsNaN(r)", x=real(192, 1000))
case("RandomUniformLike", "r = RandomUniformLike(x)  y = IsNaN(r)", x=real(192, 1000))

case("Where", "y = Where(m, x, F)", m=real(1, 256, 256) > 0, x=real(8, 256, 256), F=np.float32(-9))
case("int64 Add", "y = Add(a, b)", a=whole(99, 256, 256), b=whole(99, 256))
case("int64 Div and Mod", "y = Div(a, B)  y2 = Mod(a, B)", a=whole(10**6, 256, 256), B=80)
case("int32 Mul", "y = Mul(a, b)", a=whole(99, 512, 512, dtype="int32"), b=np.int32(3))
case("Less, Not and And", "l = Less(a, b)  n = Not(l)  y = And(n, m)", a=whole(99, 512, 1),
     b=whole(99, 512), m=real(512, 512) > 0)
case("Cast, int64 to float32", "y = Cast<to = 1>(x)", x=whole(99, 512, 256))
case("Cast, float32 to float16", "y = Cast<to = 10>(x)", x=real(512, 256))
case("Cast, float16 to float32", "y = Cast<to = 1>(x)", x=real(512, 256, dtype=HALF))
for function in ("Log", "Sin", "Atan", "Softplus"):
    case(function, f"y = {function}(x)", x=abs(real(256, 512)))
case("Pow", "y = Pow(x, E)", x=abs(real(256, 512)), E=np.float32(0.3))
case("ReduceSum of int64", "y = ReduceSum(x, A)", x=whole(9, 512, 512), A=[1])
case("ReduceMax of int32", "y = ReduceMax(x, A)", x=whole(999, 512, 512, dtype="int32"), A=[0])
case("Einsum", 'y = Einsum<equation = "bqhd,bkhd->bhqk">(q, k)', q=real(1, 196, 6, 64),
     k=real(1, 196, 6, 64))
case("Det", "y = Det(x)", x=real(1000, 4, 4))
case("DFT of 512", "y = DFT<onesided = 1>(x)", x=real(100, 512, 1))
case("DFT of one signal", "y = DFT(x)", x=real(1, 4096, 2))
case("STFT of 400", "y = STFT(x, H, W, N)", x=real(1, 16000, 1), H=160, W=abs(real(400)), N=400)

case("GridSample", "y = GridSample(x, g)", x=real(8, 32, 40, 40), g=real(8, 300, 4, 2) / 2)
case("GridSample of a picture", "y = GridSample(x, g)", x=real(1, 3, 256, 256),
     g=real(1, 256, 256, 2) / 2)
case("RoiAlign", """y = RoiAlign<output_height = 7, output_width = 7, sampling_ratio = 2>
     (x, b, i)""", x=real(1, 256, 50, 50), b=boxes(100, 50), i=whole(1, 100))
case("Resize, cubic", 'y = Resize<mode = "cubic">(x, , S)', x=real(1, 3, 224, 224),
     S=np.array([1, 1, 2, 2], "float32"))
case("Pad, reflected", 'y = Pad<mode = "reflect">(x, P)', x=real(1, 32, 128, 128),
     P=[0, 0, 1, 1] * 2)
case("MaxPool 3-D", "y = MaxPool<kernel_shape = [2, 2, 2], strides = [2, 2, 2]>(x)",
     x=real(1, 32, 16, 32, 32))
case("MaxPool with indices", "y, y2 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)",
     x=real(1, 32, 64, 64))
case("Conv 3-D", "y = Conv<pads = [1, 1, 1, 1, 1, 1]>(x, W)", x=real(1, 32, 16, 24, 24),
     W=weights(32, 32, 3, 3, 3))
case("Conv with computed weights", f"y = Conv<{SAME}>(x, w)", x=real(1, 64, 32, 32),
     w=weights(64, 64, 3, 3))
case("ConvTranspose 3-D", "y = ConvTranspose<strides = [2, 2, 2]>(x, W)", x=real(1, 64, 8, 16, 16),
     W=weights(64, 32, 2, 2, 2))
case("ConvTranspose, 2 groups", "y = ConvTranspose<strides = [1, 2], group = 2>(x, W)",
     x=real(1, 16, 1, 65), W=weights(16, 8, 1, 5))
case("ConvTranspose, depthwise", f"y = ConvTranspose<strides = [2, 2], group = 64, {SAME}>(x, W)",
     x=real(1, 64, 40, 40), W=weights(64, 1, 4, 4))

BOTH = 'hidden_size = 128, direction = "bidirectional"'
case("RNN", f"y = RNN<{BOTH}>(x, W, R)", x=real(100, 1, 64), W=weights(2, 128, 64),
     R=weights(2, 128, 128))
case("GRU with lengths", f"y = GRU<{BOTH}>(x, W, R, , n)", x=real(100, 8, 64),
     W=weights(2, 384, 64), R=weights(2, 384, 128), n=20 + whole(81, 8, dtype="int32"))
case("LSTM with peepholes", f"y = LSTM<{BOTH}>(x, W, R, , , , , P)", x=real(100, 4, 64),
     W=weights(2, 512, 64), R=weights(2, 512, 128), P=weights(2, 384))
case("LSTM of 512 units", "y = LSTM<hidden_size = 512>(x, W, R)", x=real(75, 1, 512),
     W=weights(1, 2048, 512), R=weights(1, 2048, 512))
case("Loop", """y = Loop(n, , x)<body = body(int64 i, bool c, float[1, 16] s) => (bool d, t) {
     d = Identity(c)  p = MatMul(s, W)  t = Tanh(p) }>""", n=200, x=real(1, 16), W=weights(16, 16))
case("Loop with a condition", """y = Loop(N, T, x)<body = body(int64 i, bool c, float s) => (d, t) {
     t = Add(s, S)  d = Less(t, end) }>""", N=2**62, T=True, x=np.float32(0), S=np.float32(1),
     end=np.float32(200))
case("Scan", """y, y2 = Scan(s, x)<num_scan_inputs = 1, body = body(float[32] a, float[32] b)
     => (c, d) { m = Mul(a, A)  c = Add(m, b)  d = Identity(c) }>""", s=real(32), x=real(200, 32),
     A=np.float32(0.9))
case("If", """y = If(c)<then_branch = one() => (a) { a = Relu(x) },
     else_branch = two() => (b) { b = Neg(x) }>""", c=True, x=real(64))
# fmt: on
