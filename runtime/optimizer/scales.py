"""Scale folding moves a scalar factor, such as attention's, to where it costs nothing or little.

The best place is the weights of an earlier fully connected layer, or the softmax's beta. Failing
that, the factor goes onto the queries, which are usually smaller than the scores.
"""

from dataclasses import replace

import numpy as np

from ..network import UNBOUNDED, Array, Layer, Node, Tensor, layers
from ..network.layers import Function, Op
from ..network.shapes import axis_of, product
from .affine import affine_before, as_affine, rescaled
from .editor import GraphEditor, Replacement, rounding, rule
from .formula import Match, Term, matched_nodes, rewrite
from .operands import keeps_shape, known_size
from .sensitivity import is_moderate, is_sensitive
from .views import source_of


def _exclusive_units(editor: GraphEditor, part: Tensor, units: int) -> Array | None:
    """Return a FullyConnected layer's units that a Slice or Split puts into `part`.

    The result is None if any other tensor gets one of them too.
    """
    whole = source_of(part)
    lead = next((i for i in range(whole.rank) if product(whole.shape[i:]) == units), None)
    readers = editor.readers(whole)
    if lead is None or editor.is_output(whole):
        return None
    # The readers are run on one row, which holds each unit's number.
    row = np.arange(units).reshape((1,) * lead + tuple(map(known_size, whole.shape[lead:])))
    found: dict[Tensor, Array] = {}
    for reader in readers:
        if not isinstance(reader.layer, layers.Slice | layers.Split):
            return None
        if isinstance(reader.layer, layers.Split) and axis_of(reader.layer.axis, whole.rank) < lead:
            return None
        bounds = [tensor.real_value() if tensor else None for tensor in reader.inputs[1:]]
        results = map(np.asarray, editor.evaluate(reader, [row, *bounds]))
        for output, taken in zip(reader.outputs, results, strict=True):
            if output.shape[:lead] != whole.shape[:lead] or not taken.size:
                return None
            found[output] = taken.ravel()
    exclusive = found.pop(part)
    return None if any(np.isin(exclusive, other).any() for other in found.values()) else exclusive


def _proportional_input(editor: GraphEditor, x: Tensor) -> Tensor | None:
    """Return an input of x's producer whose scaling scales x alike."""
    if affine := affine_before(editor, x):
        return None if affine.shift.any() else affine.x
    found = editor.fusable(x, layers.Transpose, layers.Reshaping, layers.MatMul)
    return source_of(x) if found and found[0].inputs.count(source_of(x)) == 1 else None


def _absorb(editor: GraphEditor, x: Tensor, factor: float) -> Node | None:
    """Multiply x by the factor through the weights behind it, and return their node."""
    changed = [x]
    while earlier := _proportional_input(editor, x):
        changed.append(x := earlier)
    part = x if editor.fusable(x, layers.Slice, layers.Split) else None
    if part:
        changed.append(x := source_of(x))
        if x.producer and isinstance(x.producer.layer, layers.Reshaping):
            changed.append(x := source_of(x))
    node = x.producer
    if node is None or not isinstance(node.layer, layers.FullyConnected):
        return None
    shared = not editor.only_reader(x) and not (part and x is source_of(part))
    if shared or not all(t.is_float32 for t in changed):
        return None
    factors = np.full(known_size(x.shape[-1]), factor, np.float32)
    if part:
        exclusive = _exclusive_units(editor, part, len(factors))
        if exclusive is None:
            return None
        factors[np.setdiff1d(np.arange(len(factors)), exclusive)] = 1
    constants = rescaled(editor, node, factors)
    if constants is None:
        return None
    editor.set_constants(node, constants)
    for tensor in changed:
        # Its values differ from those that the file means by that name.
        tensor.name, tensor.origin = "", None
    return node


def _absorb_opposite(editor: GraphEditor, scaled: Tensor, factor: float) -> Node | None:
    """Absorb the factor on the other side of the matmul that reads `scaled`, as for cached keys."""
    path = [scaled]
    while (reader := editor.only_reader(path[-1])) and isinstance(reader.layer, layers.Transpose):
        path.append(reader.output)
    if reader is None or not isinstance(reader.layer, layers.MatMul):
        return None
    others = [side for side in reader.operands if side is not path[-1]]
    absorber = _absorb(editor, others[0], factor) if others and path[-1].is_float32 else None
    for tensor in path if absorber else ():
        tensor.name, tensor.origin = "", None
    return absorber


@rule(layers.Binary, layers.Unary)
def raise_factor(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    affine = as_affine(node)
    if affine is None or not affine.is_scalar or affine.shift.any() or affine.clamp != UNBOUNDED:
        return None
    x, factor = affine.x, affine.scale.item()
    if is_sensitive(editor, node.output):
        return None
    if absorber := _absorb(editor, x, factor) or _absorb_opposite(editor, node.output, factor):
        absorber.sources += node.sources
        return x
    # Between a matmul and its mask, the factor is cheaper on the queries than on the scores.
    found, reader = editor.fusable(x, layers.MatMul), editor.only_reader(node.output)
    if found is None or reader is None or reader.layer != layers.Binary(Op.ADD):
        return None
    left, right = found[0].operands
    if not left.is_float32:
        return None
    return editor.add(found[1], editor.add(layers.Unary(Function.LINEAR, factor), left), right)


@rule(layers.Softmax)
def fold_into_softmax(editor: GraphEditor, node: Node, layer: layers.Softmax) -> Replacement:
    """Fold a factor into beta, from the scores or from one side of the matmul that gives them."""
    x = node.operands[0]
    found = editor.fusable(x, layers.MatMul) if x.is_float32 else None
    inputs = found[0].operands if found else [x]
    for index, tensor in enumerate(inputs):
        affine = affine_before(editor, tensor)
        if affine is None or not affine.is_scalar or affine.shift.any():
            continue
        if affine.scale.item() > 0 and is_moderate(affine.scale * layer.beta):
            inputs[index] = affine.x
            editor.sources = found[0].sources if found else ()
            scores = editor.add(found[1], *inputs) if found else affine.x
            editor.sources = ()
            return editor.repeat(
                node, [scores], replace(layer, beta=layer.beta * affine.scale.item())
            )
    return None


data, gate = Term(), Term(lambda tensor: tensor.value is None)


@rewrite(data + data * gate)
def factor_out_gate(editor: GraphEditor, match: Match) -> Replacement:
    """Rewrite x + x * gate as x * (1 + gate), as in squeeze-and-excite with a shortcut.

    Adding 1 to the small gate saves a full pass over x.
    """
    x, small = match[data], match[gate]
    if not x.is_float32 or x.shape == small.shape or not keeps_shape(x, small):
        return None
    if any(is_sensitive(editor, node.output) for node in matched_nodes(match)):
        return None
    return editor.add(
        layers.Binary(Op.MUL), x, editor.add(layers.Unary(Function.LINEAR, 1, 1), small)
    )


RULES = rounding(raise_factor, fold_into_softmax, factor_out_gate)
