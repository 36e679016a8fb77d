"""Tiny language models of several families, in the forms that exporters write."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .onnx_models import MICROSOFT, run_peer

WORDS, WIDTH, HEADS, SIZE, LAYERS, CONTEXT = 96, 64, 4, 16, 2, 400


@dataclass(frozen=True)
class Family:
    groups: int = 2
    rotated: int = SIZE  # 0 for learned positions
    centers: bool = False
    biases: bool = False
    head_norms: bool = False
    window: int = -1
    softcap: float = 0.0
    gelu: bool = False
    packed: bool = False
    long_from: int = 0  # A text of this length takes other rotation tables.


FAMILIES = {
    "llama": Family(),
    "qwen": Family(groups=1, biases=True, head_norms=True),
    "gemma": Family(window=5, softcap=2.0, gelu=True),
    "phi": Family(groups=HEADS, rotated=SIZE // 2, centers=True, biases=True, packed=True),
    "gpt2": Family(groups=HEADS, rotated=0, centers=True, biases=True, gelu=True, packed=True),
}
_OTHERS = {"phi3": Family(long_from=31)}


class Writer:
    """`form` is "grouped" for GroupQueryAttention, "standard" for Attention, or "spelled".

    "windowed" is the first, with caches that hold one window. The precision "widened" is float32
    with weights that float16 holds.
    """

    prefix = ""

    def __init__(self, family, form, precision):
        self.family, self.form = (FAMILIES | _OTHERS)[family], form
        self.dtype = np.dtype("float16" if precision == "float16" else "float32")
        self.stored = "float16" if precision == "widened" else self.dtype
        self.bits = {"int8": 8, "int4": 4}.get(precision)
        self.rng, self.nodes, self.constants = np.random.default_rng(0), [], []

    def fixed(self, value):
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(self.stored).astype(self.dtype)
        self.constants.append(
            numpy_helper.from_array(array, f"{self.prefix}c{len(self.constants)}")
        )
        return self.constants[-1].name

    def op(self, kind, *inputs, outputs=None, **attributes):
        names = [one if isinstance(one, str) else self.fixed(one) for one in inputs]
        outputs = outputs or [f"{self.prefix}t{len(self.nodes)}"]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs[0] if len(outputs) == 1 else outputs

    def linear(self, x, depth, units):
        weights = self.rng.normal(0, depth**-0.5, (units, depth))
        bias = self.rng.normal(0, 0.1, units)
        if self.bits:
            blocks, half = weights.reshape(units, -1, 32), 2 ** (self.bits - 1)
            scales = np.abs(blocks).max(2) / (half - 1)
            stored = (np.round(blocks / scales[..., None]) + half).astype(np.uint8)
            stored = stored if self.bits == 8 else stored[..., ::2] | stored[..., 1::2] << 4
            sizes = {"K": depth, "N": units, "bits": self.bits, "block_size": 32}
            y = self.op("MatMulNBits", x, stored, scales, domain=MICROSOFT, **sizes)
        else:
            y = self.op("MatMul", x, weights.T)
        return self.op("Add", y, bias) if self.family.biases else y

    def norm(self, x, size=WIDTH):
        kind = "LayerNormalization" if self.family.centers else "RMSNormalization"
        return self.op(kind, x, self.rng.uniform(0.5, 1.5, size))

    def heads(self, x, count):
        return self.op("Transpose", self.op("Reshape", x, [0, 0, count, SIZE]), perm=[0, 2, 1, 3])

    def tables(self, slowing=1):
        half = self.family.rotated // 2
        angles = np.arange(CONTEXT)[:, None] * 100.0 ** (-np.arange(half) / half) / slowing
        return np.cos(angles), np.sin(angles)

    def rotate(self, x):
        size = self.family.rotated
        if not size:
            return x
        if self.form != "spelled":
            tables = self.tables()
            return self.op("RotaryEmbedding", x, *tables, "position_ids", rotary_embedding_dim=size)
        cos, sin = (
            self.op("Unsqueeze", self.op("Gather", np.tile(table, 2), "position_ids"), [1])
            for table in self.tables()
        )
        first, second, both, rest = (
            self.op("Slice", x, [start], [end], [3])
            for start, end in ((0, size // 2), (size // 2, size), (0, size), (size, SIZE))
        )
        turned = self.op("Concat", self.op("Neg", second), first, axis=3)
        y = self.op("Add", self.op("Mul", both, cos), self.op("Mul", turned, sin))
        return y if size == SIZE else self.op("Concat", y, rest, axis=3)

    def visible(self):
        total = self.op("Gather", self.op("Shape", "attention_mask"), 1)
        ages = self.op(
            "Sub", self.op("Unsqueeze", "position_ids", [1, 3]), self.op("Range", 0, total, 1)
        )
        given = self.op("Cast", self.op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.BOOL)
        visible = self.op("And", self.op("GreaterOrEqual", ages, 0), given)
        window = self.family.window
        return visible if window < 0 else self.op("And", visible, self.op("Less", ages, window))

    def grouped(self, parts, pasts, presents):
        family, to = self.family, TensorProto.INT32
        last = self.op("Sub", self.op("ReduceSum", "attention_mask", [1], keepdims=0), 1)
        total = self.op("Gather", self.op("Shape", "attention_mask"), 1)
        lengths = self.op("Cast", last, to=to), self.op("Cast", total, to=to)
        if 0 < family.rotated < SIZE:
            parts[:2] = (
                self.op(
                    "RotaryEmbedding",
                    x,
                    *self.tables(),
                    "position_ids",
                    rotary_embedding_dim=family.rotated,
                    num_heads=HEADS,
                )
                for x in parts[:2]
            )
        parts = [self.op("Concat", *parts, axis=2), "", ""] if family.packed else parts
        tables = self.tables() if family.rotated == SIZE else ()
        if family.long_from:
            is_long = self.op("Greater", total, family.long_from - 1)
            tables = [
                self.op("Where", is_long, *x) for x in zip(self.tables(4), tables, strict=True)
            ]
        return self.op(
            "GroupQueryAttention",
            *parts,
            *pasts,
            *lengths,
            *tables,
            domain=MICROSOFT,
            outputs=[f"mixed {pasts[0]}", *presents],
            num_heads=HEADS,
            kv_num_heads=family.groups,
            do_rotary=int(bool(tables)),
            local_window_size=family.window,
            softcap=family.softcap,
            sliding_window_cache=int(self.form == "windowed"),
        )[0]

    def spelled(self, query, caches):
        def repeated(x):
            sizes = self.op("Shape", x)
            front, back = (self.op("Slice", sizes, [a], [b]) for a, b in ((0, 2), (2, 4)))
            wide = self.op("Concat", front, [HEADS // self.family.groups], back, axis=0)
            copies = self.op("Expand", self.op("Unsqueeze", x, [2]), wide)
            return self.op("Reshape", copies, [0, HEADS, -1, SIZE])

        key, value = map(repeated, caches) if self.family.groups < HEADS else caches
        scores = self.op("MatMul", query, self.op("Transpose", key, perm=[0, 1, 3, 2]))
        scores = self.op("Mul", scores, SIZE**-0.5)
        if cap := self.family.softcap:
            scores = self.op("Mul", self.op("Tanh", self.op("Div", scores, cap)), cap)
        mask = self.op("Where", self.visible(), 0.0, float(np.finfo(self.dtype).min))
        return self.op("MatMul", self.op("Softmax", self.op("Add", scores, mask)), value)

    def attention(self, x, layer):
        family, counts = self.family, (HEADS, self.family.groups, self.family.groups)
        parts = [self.linear(x, WIDTH, count * SIZE) for count in counts]
        for at in range(2 * family.head_norms):
            normed = self.norm(self.op("Reshape", parts[at], [0, 0, -1, SIZE]), SIZE)
            parts[at] = self.op("Reshape", normed, [0, 0, -1])
        pasts, presents = (
            cache_names(prefix, [layer]) for prefix in ("past_key_values", "present")
        )
        if self.form in ("grouped", "windowed"):
            return self.grouped(parts, pasts, presents)
        query, key, value = map(self.heads, parts, counts)
        query, key = self.rotate(query), self.rotate(key)
        if self.form == "standard":
            mixed = self.op(
                "Attention",
                query,
                key,
                value,
                self.visible(),
                *pasts,
                outputs=[f"mixed {layer}", *presents],
                softcap=family.softcap,
            )[0]
        else:
            for past, new, present in zip(pasts, (key, value), presents, strict=True):
                self.op("Concat", past, new, outputs=[present], axis=-2)
            mixed = self.spelled(query, presents)
        return self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])

    def model(self):
        x = self.op("Gather", self.rng.normal(size=(WORDS, WIDTH)), "input_ids")
        if not self.family.rotated:
            places = self.op("Gather", self.rng.normal(size=(CONTEXT, WIDTH)), "position_ids")
            x = self.op("Add", x, places)
        for layer in range(LAYERS):
            x = self.op("Add", x, self.linear(self.attention(self.norm(x), layer), WIDTH, WIDTH))
            normed = self.norm(x)
            gate, up = (self.linear(normed, WIDTH, 96) for _ in range(2))
            if self.family.gelu:
                gate = self.op("Gelu", gate, approximate="tanh")
            else:
                gate = self.op("Mul", gate, self.op("Sigmoid", gate))
            x = self.op("Add", x, self.linear(self.op("Mul", gate, up), 96, WIDTH))
        self.op("Identity", self.linear(self.norm(x), WIDTH, WORDS), outputs=["logits"])
        declare, kind = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype(self.dtype)
        lengths = {"input_ids": "new", "attention_mask": "total", "position_ids": "new"}
        inputs = [declare(name, TensorProto.INT64, ["batch", n]) for name, n in lengths.items()]
        outputs = [declare("logits", kind, ["batch", "new", WORDS])]
        for ports, prefix, n in (
            (inputs, "past_key_values", "past"),
            (outputs, "present", "total"),
        ):
            shape = ["batch", self.family.groups, n, SIZE]
            ports += [declare(name, kind, shape) for name in cache_names(prefix)]
        return self.with_imports(
            helper.make_graph(self.nodes, "decoder", inputs, outputs, self.constants)
        )

    @staticmethod
    def with_imports(graph):
        imports = [helper.make_opsetid("", 23), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)


def cache_names(prefix, layers=range(LAYERS)):
    return [f"{prefix}.{layer}.{part}" for layer in layers for part in ("key", "value")]


def save_decoder(folder, family="llama", form="grouped", precision="float32"):
    folder.mkdir(exist_ok=True)
    model = Writer(family, form, precision).model()
    onnx.save(model, folder / "model.onnx")
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": CONTEXT}))
    return model


def whole_text(model, ids):
    """The feeds that read these tokens with nothing before them."""
    cache = model.graph.input[-1].type.tensor_type
    empty = np.zeros(
        (1, cache.shape.dim[1].dim_value, 0, SIZE), helper.tensor_dtype_to_np_dtype(cache.elem_type)
    )
    return dict.fromkeys(cache_names("past_key_values"), empty) | {
        "input_ids": np.array([ids]),
        "attention_mask": np.ones((1, len(ids)), np.int64),
        "position_ids": np.arange(len(ids))[None],
    }


def peer_logits(model, ids):
    """After each of the tokens, by ONNX Runtime, which needs no cache for it."""
    return run_peer(model, whole_text(model, ids))[0][0].astype(np.float32)
