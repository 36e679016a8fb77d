"""Converts the operators that look rows up in a table, hash tables, and hashing of n-grams.

A converter fills a hash table with constants, in a subgraph that runs once. Such a table is known
at load, and makes no state. A table that is filled with computed tensors is a pair of variables.
"""

import numpy as np

from ....runtime.network import (
    FLOAT32,
    INT32,
    INT64,
    STRING,
    Array,
    DType,
    Symbol,
    Tensor,
    TensorInfo,
    constant,
    ints,
    layers,
)
from ....runtime.network.errors import require
from ....runtime.network.graph import array_if_constant
from ....runtime.network.layers import Function, Op, Reduction, Unary
from ....runtime.network.layers.hashing import FindKeys, LshProjection, SkipGrams
from ....runtime.network.layers.indexing import Combine, ScatterNd, Unique
from ....runtime.network.shapes import differ, product
from ..operation import Operation
from .control import resource_name
from .movement import zeros
from .registry import builtin

_SUM, _MEAN, _ROOT_OF_SQUARES = range(3)
_SPARSE, _DENSE = 1, 2
_STRING_TYPE, _OF_STRINGS = 5, " of strings"


@builtin("GATHER")
def gather(
    op: Operation, x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0
) -> Tensor:
    batch_dims += indices.rank if batch_dims < 0 else 0
    return op.add(layers.Gather(axis, batch_dims), x, op.stored(indices))


@builtin("EMBEDDING_LOOKUP")
def embedding_lookup(op: Operation, ids: Tensor, table: Tensor) -> Tensor:
    """Gather first, so that only the chosen rows of a quantized table are dequantized."""
    ids, quantization, stored = op.stored(ids), table.quantization, array_if_constant(table)
    if quantization is None or stored is None or not (quantization.block or quantization.axis == 0):
        return op.add(layers.Gather(), table, ids)

    def by_row(values: Array) -> Tensor:
        return op.cast(op.add(layers.Gather(), constant(values), ids), FLOAT32)

    def parameter(values: Array) -> Tensor:
        if not quantization.block:
            return by_row(values.reshape(-1, *[1] * (stored.ndim - 1)))
        blocks = ints(np.arange(stored.shape[-1]) // quantization.block)
        return op.add(layers.Gather(-1), by_row(values), blocks)

    rows = by_row(stored)
    if quantization.zero_point.any():
        rows = op.binary(Op.SUB, rows, parameter(quantization.zero_point))
    return op.binary(Op.MUL, rows, parameter(quantization.scale))


@builtin("EMBEDDING_LOOKUP_SPARSE")
def embedding_lookup_sparse(
    op: Operation,
    ids: Tensor,
    indices: Tensor,
    shape: Tensor,
    weights: Tensor,
    table: Tensor,
    *,
    combiner: int = _SUM,
) -> Tensor:
    """Combine the rows that a sparse tensor of ids picks, along that tensor's last axis."""
    bags, bag_shape = op.slice(op.integers(indices), 1, 0, -1), op.slice(op.vector(shape), 0, 0, -1)

    def totals(rows: Tensor) -> Tensor:
        blank = zeros(op, rows, op.concat([bag_shape, op.join(op.sizes(rows)[1:])]))
        return op.add(ScatterNd(Combine.ADD), blank, bags, rows)

    weights = op.unsqueeze(weights, *range(1, table.rank))
    sums = totals(op.binary(Op.MUL, embedding_lookup(op, ids, table), weights))
    if combiner == _SUM:
        return sums
    if combiner == _MEAN:
        divisor = totals(weights)
    else:
        divisor = op.add(Unary(Function.SQRT), totals(op.add(Unary(Function.SQUARE), weights)))
    empty = op.binary(Op.EQUAL, divisor, 0)
    return op.add(layers.Select(), empty, sums, op.binary(Op.DIV, sums, divisor))


@builtin("HASHTABLE_LOOKUP")
def hashtable_lookup(op: Operation, wanted: Tensor, keys: Tensor, table: Tensor) -> list[Tensor]:
    matches = op.binary(Op.EQUAL, op.unsqueeze(op.stored(wanted), 1), op.stored(keys))
    hits = op.add(layers.Reduce(Reduction.MAX), matches, ints([1]))
    indices = op.add(layers.ArgExtreme(largest=True, axis=1), op.cast(matches, INT32))
    rows = op.add(layers.Gather(), op.stored(table), indices)
    blank = constant("" if table.dtype == STRING else 0, table.dtype)
    return [op.add(layers.Select(), op.unsqueeze(hits, *range(1, table.rank)), rows, blank), hits]


@builtin("HASHTABLE")
def hashtable(op: Operation, *, table_id: int = 0, key_dtype: int = 0) -> Tensor:
    """Return the handle as a constant, which is the table's name. That ends in its keys' kind."""
    return constant(f"hash table {table_id}{_OF_STRINGS * (key_dtype == _STRING_TYPE)}", STRING)


@builtin("HASHTABLE_IMPORT")
def hashtable_import(op: Operation, handle: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
    """Fill a table, unless it has been filled already."""
    name = resource_name(handle)
    require(not differ(product(keys.shape), product(values.shape)), "it needs a value for each key")
    if keys.value is not None and values.value is not None:
        table = constant(keys.array.ravel()), constant(values.array.ravel())
        op.graph.tables.setdefault(name, table)
        return []
    for part, given in (("keys", keys), ("values", values)):
        first = op.add(_read_table(name, part, given.dtype), op.reshape(given, [-1]))
        op.net.add_many(layers.AssignVariable(f"{part} of {name}"), first)
    return []


def _read_table(name: str, part: str, dtype: DType) -> layers.ReadVariable:
    return layers.ReadVariable(f"{part} of {name}", TensorInfo(dtype, (Symbol(),)))


@builtin("HASHTABLE_FIND")
def hashtable_find(op: Operation, handle: Tensor, wanted: Tensor, default: Tensor) -> Tensor:
    name = resource_name(handle)
    keys, values = op.graph.tables.get(name) or (
        op.add(_read_table(name, "keys", wanted.dtype)),
        op.add(_read_table(name, "values", default.dtype)),
    )
    choices = op.concat([values, op.slice(op.reshape(default, [-1]), 0, 0, 1)])
    return op.add(layers.Gather(), choices, op.add(FindKeys(), wanted, keys))


@builtin("HASHTABLE_SIZE")
def hashtable_size(op: Operation, handle: Tensor) -> Tensor:
    name = resource_name(handle)
    if name in op.graph.tables:
        return ints([len(set(op.graph.tables[name][0].array.flat))])
    dtype = STRING if name.endswith(_OF_STRINGS) else INT64
    keys = op.add(_read_table(name, "keys", dtype), constant([], dtype))
    return op.shape(op.net.add_many(Unique(), keys)[0])


@builtin("SKIP_GRAM")
def skip_gram(
    op: Operation, x: Tensor, *, ngram_size: int, max_skip_size: int, include_all_ngrams: bool
) -> Tensor:
    return op.add(SkipGrams(ngram_size, max_skip_size, include_all_ngrams), x)


@builtin("LSH_PROJECTION")
def lsh_projection(
    op: Operation, seeds: Tensor, x: Tensor, weights: Tensor | None = None, *, type: int
) -> Tensor:
    require(type in (_SPARSE, _DENSE), "its type must be SPARSE or DENSE")
    return op.add(LshProjection(sparse=type == _SPARSE), seeds, op.stored(x), weights)
