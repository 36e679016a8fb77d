"""These workloads serve hash tables and skip-grams, and hash with FarmHash as LiteRT does."""

import re
from collections.abc import Callable, Hashable
from itertools import count

import numpy as np

from ...network import STRING, Array, Node, check_limit, require
from ...network.allocation import check_array
from ...network.layers.hashing import FindKeys, LshProjection, SkipGrams
from ...options import Options
from .farmhash import fingerprint64
from .registry import specialization, workload


def _indices(keys: Array) -> dict[Hashable, int]:
    return dict(zip(keys.tolist()[::-1], reversed(range(len(keys))), strict=True))


@specialization(FindKeys)
def find_keys(node: Node, options: Options) -> Callable[[Array, Array], Array]:
    """Build the dict of a constant vocabulary once, and not in each run."""
    table = node.operands[1]
    fixed = None if table.value is None else _indices(table.array)

    def run(x: Array, keys: Array) -> Array:
        indices = fixed or _indices(keys)
        found = [indices.get(key, len(keys)) for key in x.ravel().tolist()]
        return np.array(found, np.int64).reshape(x.shape)

    return run


@workload(SkipGrams)
def skip_grams(layer: SkipGrams, x: Array) -> Array:
    require(x.size, "it needs a sentence")
    words, grams, total = re.findall(r"\S+", x.flat[0], re.ASCII), list[str](), 0
    # This is a depth-first walk in post-order. Each entry is a prefix and its possible next words.
    stack = [(list[str](), iter(range(len(words) if len(words) >= layer.size else 0)))]
    for iteration in count():
        check_limit("loop_turns", iteration // 2, "an iteration for each n-gram")
        prefix, following = stack[-1]
        if len(prefix) < layer.size and (at := next(following, None)) is not None:
            end = min(at + layer.most_skips + 2, len(words))
            stack.append(([*prefix, words[at]], iter(range(at + 1, end))))
            continue
        if not prefix:
            break
        stack.pop()
        if layer.includes_shorter or len(prefix) == layer.size:
            grams.append(" ".join(prefix))
            total += len(grams[-1])
            check_limit("tensor_bytes", total, "the text of the n-grams")
    return np.array(grams, STRING)


@workload(LshProjection, stored=True)
def lsh_projection(
    layer: LshProjection, seeds: Array, x: Array, weights: Array | None = None
) -> Array:
    check_limit("loop_turns", len(x), "an iteration for each row that is hashed")
    check_array((seeds.size, len(x)), int, "the fingerprints of the rows")
    check_limit("tensor_bytes", seeds.size * x.nbytes, "the bytes that are hashed")
    rows = [x[at : at + 1].tobytes() for at in range(len(x))]
    hashes = [[fingerprint64(seed.tobytes() + row) for row in rows] for seed in seeds.flat]
    signed = np.array(hashes, np.uint64).view(np.int64).astype(np.float64)
    signed = signed.reshape(seeds.size, len(x))
    bits = ((signed if weights is None else signed * weights).sum(-1) > 0).astype(np.int32)
    if not layer.sparse:
        return np.asarray(bits)
    functions, width = seeds.shape
    packed = bits.reshape(seeds.shape) @ (1 << np.arange(width)[::-1])
    return np.asarray(packed + (np.arange(functions) << width)).astype(np.int32)
