"""Tiny encoder-decoders, in the forms that Optimum writes.

"t5" has a relative bias and an encoder mask. "bart" has learned positions, which it finds from the
cache's length, and merges its heads with the batch. As in older exports, the decoder with a past
has no causal mask.
"""

from zlib import crc32

import numpy as np
import onnx
from onnx import TensorProto, helper

from .decoders import HEADS, SIZE, WIDTH, WORDS, Writer
from .onnx_models import peer_session
from .text_models import write_json

START, END, POSITIONS = 0, 1, 70
SELF, CROSS = ([f"0.{kind}.{part}" for part in ("key", "value")] for kind in ("decoder", "encoder"))
_declare = helper.make_tensor_value_info


class _Part(Writer):
    """A part writes one graph. Weights of one name are equal in all parts."""

    def __init__(self, style, precision, prefix):
        super().__init__("llama", "spelled", precision)
        self.style, self.prefix, self.is_dynamic = style, prefix, precision == "dynamic"

    def seeded(self, name):
        self.rng = np.random.default_rng(crc32(name.encode()))
        return self.rng

    def dense(self, name, x, units=WIDTH):
        rng = self.seeded(name)
        if not self.is_dynamic:
            return self.linear(x, WIDTH, units)
        names = [f"{self.prefix} {name} {part}" for part in ("stored", "scale", "zero")]
        stored, scale, zero = self.op("DynamicQuantizeLinear", x, outputs=names)
        weights = rng.integers(-127, 128, (WIDTH, units)).astype(np.int8)
        sums = self.op("Cast", self.op("MatMulInteger", stored, weights, zero), to=1)
        return self.op("Mul", sums, self.op("Mul", scale, 1 / 600))

    def size(self, x, axis):
        return self.op("Gather", self.op("Shape", x), axis)

    def embedded(self):
        return self.op("Gather", self.seeded("words").normal(size=(WORDS, WIDTH)), "input_ids")

    def attend(self, name, x, key, value, bias):
        query = self.heads(self.dense(f"{name} query", x), HEADS)
        shape = self.op("Shape", query)
        if self.style == "bart":
            query, key, value = (
                self.op("Reshape", self.op("Reshape", one, [0, 0, -1]), self.merged(one))
                for one in (query, key, value)
            )
        order = [0, 2, 1] if self.style == "bart" else [0, 1, 3, 2]
        scores = self.op(
            "Mul", self.op("MatMul", query, self.op("Transpose", key, perm=order)), 0.5
        )
        weights = self.op("Softmax", self.op("Add", scores, bias) if bias else scores)
        mixed = self.op("Reshape", self.op("MatMul", weights, value), shape)
        joined = self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
        return self.op("Add", x, self.dense(f"{name} out", joined)), weights

    def merged(self, heads):
        return self.op("Concat", [-1], self.op("Slice", self.op("Shape", heads), [2], [4]), axis=0)

    def encoder(self):
        y = self.op("Sin", self.op("Mul", self.dense("encoder", self.embedded()), 2.0))
        self.op("Identity", y, outputs=["last_hidden_state"])
        inputs = [
            _declare(x, TensorProto.INT64, ["batch", "n"]) for x in ("input_ids", "attention_mask")
        ]
        outputs = [_declare("last_hidden_state", self.kind, ["batch", "n", WIDTH])]
        return helper.make_graph(self.nodes, "encoder", inputs, outputs, self.constants)

    def decoder(self, has_past):
        """Return the names of the logits, the attention map and the presents."""
        x, pasts = self.embedded(), [f"past_key_values.{name}" for name in (*SELF, *CROSS)]
        first = self.size(pasts[0], 2) if has_past else self.op("Identity", 0)
        end = self.op("Add", first, self.size("input_ids", 1))
        positions = self.op("Range", first, end, 1)
        ages = self.op("Sub", self.op("Unsqueeze", positions, [1]), self.op("Range", 0, end, 1))
        bias = None if has_past else self.op("Where", self.op("Less", ages, 0), -1e4, 0.0)
        hidden = None
        if self.style == "bart":
            table = self.seeded("positions").normal(size=(POSITIONS, WIDTH))
            x = self.op("Add", x, self.op("Gather", table, positions))
        else:
            table = self.seeded("bias").normal(size=(HEADS, 6))
            relative = self.op("Gather", table, self.op("Clip", ages, 0, 5), axis=1)
            bias = self.op("Add", bias, relative) if bias else relative
            mask = self.op("Unsqueeze", "encoder_attention_mask", [1, 2])
            hidden = self.op("Where", self.op("Equal", mask, 0), -1e4, 0.0)
        own = [self.heads(self.dense(name, x), HEADS) for name in SELF]
        if has_past:
            own = [
                self.op("Concat", past, new, axis=2) for past, new in zip(pasts, own, strict=False)
            ]
            cross = [self.op("Identity", past) for past in pasts[2:]]
        else:
            cross = [self.heads(self.dense(name, "encoder_hidden_states"), HEADS) for name in CROSS]
        x, _ = self.attend("self", x, *own, bias)
        x, weights = self.attend("cross", x, *cross, hidden)
        return [self.dense("head", self.op("Sin", x), WORDS), weights, *own, *cross]

    @property
    def kind(self):
        return helper.np_dtype_to_tensor_dtype(self.dtype)

    def branch(self, has_past):
        outputs = [_declare(name, self.kind, None) for name in self.decoder(has_past)]
        return helper.make_graph(self.nodes, self.prefix, [], outputs, self.constants)

    def whole(self, results, has_past, has_encoded, *more_inputs):
        """Give the results their names, and declare the ports of a decoder's file."""
        shapes = {"logits": ["batch", "new", WORDS], "cross_attentions.0": None}
        for name in (*SELF, *CROSS)[: 4 if has_encoded else 2]:
            shapes[f"present.{name}"] = ["batch", HEADS, "total" if name in SELF else "n", SIZE]
        for result, name in zip(results, shapes, strict=False):
            self.op("Identity", result, outputs=[name])
        inputs = [_declare("input_ids", TensorProto.INT64, ["batch", "new"]), *more_inputs]
        if self.style == "t5":
            inputs.append(_declare("encoder_attention_mask", TensorProto.INT64, ["batch", "n"]))
        if has_encoded:
            inputs.append(_declare("encoder_hidden_states", self.kind, ["batch", "n", WIDTH]))
        for name in (*SELF, *CROSS) if has_past else ():
            shape = ["batch", HEADS, "past" if name in SELF else "n", SIZE]
            inputs.append(_declare(f"past_key_values.{name}", self.kind, shape))
        outputs = [_declare(name, self.kind, shape) for name, shape in shapes.items()]
        return helper.make_graph(self.nodes, "decoder", inputs, outputs, self.constants)


def save_encoder_decoder(folder, style="t5", form="merged", precision="float32", ending=""):
    """Save the files of a "merged", "split" or "uncached" export.

    Return a function that gives ONNX Runtime's logits after each token of an answer so far.
    """

    def save(name, graph):
        model = Writer.with_imports(graph)
        if name:
            onnx.save(model, folder / f"{name}{ending}.onnx")
        return model

    folder.mkdir(exist_ok=True, parents=True)
    main, first, later, then, otherwise = (_Part(style, precision, prefix) for prefix in "abcde")
    encoder = save("encoder_model", _Part(style, precision, "").encoder())
    whole = first.whole(first.decoder(False), False, True)
    decoder = save(None if form == "merged" else "decoder_model", whole)
    if form == "split":
        save("decoder_with_past_model", later.whole(later.decoder(True), True, False))
    if form == "merged":
        branches = {"then_branch": then.branch(True), "else_branch": otherwise.branch(False)}
        results = main.op("If", "use_cache_branch", outputs=list("uvwxyz"), **branches)
        flag = _declare("use_cache_branch", TensorProto.BOOL, [1])
        save("decoder_model_merged", main.whole(results, True, True, flag))
    config = {"decoder_start_token_id": START, "eos_token_id": END}
    config |= {"max_position_embeddings": POSITIONS} if style == "bart" else {"n_positions": 8}
    write_json(folder, "config.json", config)
    encoder, decoder = peer_session(encoder), peer_session(decoder)

    def logits(source, answer):
        mask = np.ones((1, len(source)), np.int64)
        (encoded,) = encoder.run(None, {"input_ids": np.array([source]), "attention_mask": mask})
        feeds = {"input_ids": np.array([[START, *answer]]), "encoder_hidden_states": encoded}
        feeds |= {"encoder_attention_mask": mask} if style == "t5" else {}
        return decoder.run(["logits"], feeds)[0][0].astype(np.float32)

    return logits
