"""The core of the optimizer: an editor that sweeps local rewrite rules over a graph.

The editor keeps def-use chains, so a rule can ask who reads a tensor. A rule only adds nodes and
returns a replacement. The editor then reconnects the readers, removes dead nodes, and hands on
sources and origins, so a rule that gives up halfway leaves nothing behind. The graph is edited in
place, which frees each weight as soon as its successor exists.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias
from warnings import warn

from ..memory.owners import file_region_of
from ..network import Builder, Dim, Evaluator, Graph, Layer, Node, Shape, Tensor, Unknown, layers
from ..network.errors import HOW_TO_REPORT, InternalWarning, LayerError, NodeError
from ..network.layers.deferred import Rejected
from ..network.limits import spend
from ..options import Options, Rounding
from .sources import transfer_sources

# A rule replaces a node's only output, each of its outputs, or any later tensors.
Replacement: TypeAlias = Tensor | list[Tensor] | dict[Tensor, Tensor] | None
Rewrite: TypeAlias = Callable[["GraphEditor", Node, Any], Replacement]

# A weight that can be read again takes no memory once it is packed, but a rewritten one does.
_MOST_STORED_BYTES_TO_COPY = 2**29
_CHECKS: set[Rewrite] = set()


class Rule(NamedTuple):
    kinds: tuple[type[Layer], ...]
    rewrite: Rewrite
    moves_rounding: bool = False


def rule(*kinds: type[Layer]) -> Callable[[Rewrite], Rule]:
    """Make a rule of `rewrite(editor, node, layer)`, for the nodes of these kinds.

    The function adds layers to the graph and returns the replacement. It declines by returning
    None, or by asking for a shape or value that is Unknown. Whatever it has added is then dropped.
    """
    return lambda rewrite: Rule(kinds, rewrite)


def rounding(*rules: Rule) -> tuple[Rule, ...]:
    """Mark rules that may change a result's last bits, and that exact precision leaves out."""
    return tuple(one._replace(moves_rounding=True) for one in rules)


def checking(rewrite: Rewrite) -> Rewrite:
    """Mark a rewrite that checks the file's own layers again, and so may find a fault in them."""
    _CHECKS.add(rewrite)
    return rewrite


class GraphEditor(Builder):
    """An editor is a builder whose nodes go into an existing graph.

    New nodes take the place in the running order of the node that the rule was given.
    """

    def __init__(
        self, graph: Graph, evaluate: Evaluator, options: Options, is_inner: bool = False
    ) -> None:
        super().__init__(evaluate)
        self.graph = graph
        self.options, self.is_inner = options, is_inner
        # What an analysis has found out about tensors, in the present sweep.
        self.findings: defaultdict[object, dict[Tensor, Any]] = defaultdict(dict)
        # For each reader of a tensor, this has the indices at which the tensor is its input.
        self._readers: defaultdict[Tensor, dict[Node, list[int]]] = defaultdict(dict)
        graph.outputs = graph.outputs.copy()
        self._output_indices: dict[Tensor, list[int]] = {}
        for index, tensor in enumerate(graph.outputs):
            self._output_indices.setdefault(tensor, []).append(index)
        self._live: set[Node] = set()
        self._visited: set[Node] = set()
        # More is known of these nodes' inputs than when their shapes were inferred.
        self._stale: set[Node] = set()
        self._has_fault = False
        for node in reversed(graph.nodes):
            if self._is_needed(node):
                self._link(node)
        graph.nodes = [node for node in graph.nodes if node in self._live]
        stored = sum(
            t.value.nbytes for t in self._readers if t.value is not None and file_region_of(t)
        )
        self._is_large = stored > _MOST_STORED_BYTES_TO_COPY

    def readers(self, tensor: Tensor) -> Collection[Node]:
        return self._readers.get(tensor, ())

    def is_live(self, node: Node) -> bool:
        return node in self._live

    def is_ahead(self, node: Node) -> bool:
        """Return whether the node runs after the one that is being rewritten."""
        return node not in self._visited

    def is_output(self, tensor: Tensor) -> bool:
        return tensor in self._output_indices

    def only_reader(self, tensor: Tensor) -> Node | None:
        readers = self.readers(tensor)
        return next(iter(readers)) if len(readers) == 1 and not self.is_output(tensor) else None

    def fusable(self, tensor: Tensor, *kinds: type[Layer]) -> tuple[Node, Any] | None:
        """Return the producer and its layer, if that is of these kinds and has only one reader."""
        node = tensor.producer
        if node and isinstance(node.layer, kinds) and self.only_reader(tensor):
            return node, node.layer
        return None

    def must_keep_rounding(self, *tensors: Tensor) -> bool:
        """Return whether arithmetic on these tensors has to stay exactly as the file has it."""
        exact = self.options.rounding is Rounding.TFLITE_MICRO
        return exact and any(tensor.quantization for tensor in tensors)

    def may_copy(self, weights: Tensor) -> bool:
        """Return whether a fusion is worth a changed copy of these weights."""
        return not (self._is_large and file_region_of(weights))

    def add_like(self, result: Tensor, layer: Layer, *inputs: Tensor | None) -> Tensor:
        """Add a layer whose output has the dtype and quantization of a quantized `result`."""
        return self.add(layer, *inputs, encoding=result.info.encoding)

    def repeat(
        self, node: Node, inputs: Sequence[Tensor | None], layer: Layer | None = None
    ) -> list[Tensor]:
        """Add a node like this one, on other inputs."""
        encodings = [output.info.encoding for output in node.outputs]
        return self.add_many(layer or node.layer, *inputs, encodings=encodings)

    def set_constants(self, node: Node, constants: Sequence[Tensor]) -> None:
        """Give a node other constants after its first input, without moving it."""
        added, before = self._unread_constants(constants), node.operands
        self._unlink(node)
        node.inputs = [node.inputs[0], *constants]
        self._link(node)
        self._account(node, added, before)

    def sweep(self, *rules: Rule) -> None:
        """Offer each node to the rules in running order, the nodes that they add included."""
        by_kind: dict[type[Layer], list[Rewrite]] = {}
        pending, kept = self.graph.nodes[::-1], []
        self._visited.clear()
        self.findings.clear()
        rules = tuple(one for one in rules if not (one.moves_rounding and self.options.exact))
        while pending:
            node = pending.pop()
            if node not in self._live:
                continue
            self._visited.add(node)
            kind = type(node.layer)
            if kind not in by_kind:
                by_kind[kind] = [one.rewrite for one in rules if issubclass(kind, one.kinds)]
            rewrites = [_infer_again, *by_kind[kind]] if node in self._stale else by_kind[kind]
            for rewrite in rewrites:
                if self._attempt(rewrite, node):
                    pending.extend(reversed(self.nodes))
                    break
            else:
                kept.append(node)
        self.graph.nodes = [node for node in kept if node in self._live]

    def _attempt(self, rewrite: Rewrite, node: Node) -> bool:
        self.nodes, self.sources, self._inner_layers = [], (), 0
        try:
            found = rewrite(self, node, node.layer)
        except Unknown:
            return False
        except (LayerError, NodeError) as error:
            self._note_rejection(rewrite, node, error)
            return False
        if found is None:
            return False
        if not isinstance(found, dict):
            results = found if isinstance(found, list) else [found]
            found = dict(zip(node.outputs, results, strict=True))
        self._commit(node, found)
        return True

    def _fold(self, node: Node) -> bool:
        try:
            return super()._fold(node)
        except LayerError:  # The layer is valid, so the fault lies in the file's constants.
            self._has_fault = True
            raise

    def _note_rejection(self, rewrite: Rewrite, node: Node, error: Exception) -> None:
        """Warn that the rule is wrong, unless the file has a faulty node for a run to report."""
        self._has_fault |= rewrite in _CHECKS
        if not self._has_fault:
            failure = f"{rewrite.__name__} made an invalid layer of node '{node.name}' ({error})"
            warn(f"{failure}, and was skipped. {HOW_TO_REPORT}", InternalWarning, stacklevel=1)

    def _commit(self, root: Node, replacements: dict[Tensor, Tensor]) -> None:
        operands = [tensor for node in self.nodes for tensor in node.operands]
        constants = self._unread_constants([*operands, *replacements.values()])
        for node in self.nodes:
            self._link(node)
        made = set(self.nodes)
        for old, new in replacements.items():
            self._replace(old, new, is_new=new.producer in made)
        others = [old.producer for old in replacements if old.producer]
        removed = self._remove(root, [*self.nodes, *others])
        added = [node for node in self.nodes if node in self._live]
        gone = [node for node in removed if node not in made]
        transfer_sources(gone, added, replacements.values())
        self._account(root, constants, [tensor for node in removed for tensor in node.operands])
        for node in removed:
            node.inputs = []

    def _unread_constants(self, tensors: Iterable[Tensor]) -> dict[Tensor, int]:
        return {t: t.value.nbytes for t in tensors if t.value is not None and not self.readers(t)}

    def _account(self, node: Node, added: dict[Tensor, int], dropped: list[Tensor]) -> None:
        """Charge the constants that a rewrite made to the limit, and refund those that it freed."""
        freed = self._unread_constants(dropped)
        if growth := sum(added.values()) - sum(freed.values()):
            spend("folded_bytes", growth, f"computing constants, up to node '{node.name}',")

    def _replace(self, old: Tensor, new: Tensor, is_new: bool) -> None:
        if is_new:
            new.name, new.origin = old.name or new.name, old.origin or new.origin
            new.info = new.info._replace(shape=_best_shape(old.info.shape, new.info.shape))
            new.sizes = old.sizes if new.sizes is None else new.sizes
        elif new.producer or new.value is not None:
            new.name, new.origin = new.name or old.name, new.origin or old.origin
        readers = self._readers.pop(old, {})
        for reader, indices in readers.items():
            for index in indices:
                reader.inputs[index] = new
            self._readers[new].setdefault(reader, []).extend(indices)
        if new.value is not None or new.info.shape != old.info.shape or new.sizes is not old.sizes:
            self._stale.update(readers)
        for index in self._output_indices.pop(old, ()):
            self.graph.outputs[index] = new
            self._output_indices.setdefault(new, []).append(index)

    def _link(self, node: Node) -> None:
        self._live.add(node)
        for index, tensor in enumerate(node.inputs):
            if tensor is not None:
                self._readers[tensor].setdefault(node, []).append(index)

    def _unlink(self, node: Node) -> None:
        self._live.remove(node)
        for tensor in set(node.operands):
            del self._readers[tensor][node]
            if not self._readers[tensor]:
                del self._readers[tensor]

    def _is_needed(self, node: Node) -> bool:
        for tensor in node.outputs:
            if self._readers.get(tensor) or tensor in self._output_indices:
                return True
        return _must_run(node)

    def _remove(self, root: Node, suspects: list[Node]) -> list[Node]:
        """Remove the root, and every node that nothing needs without it."""
        removed = []
        suspects.append(root)
        while suspects:
            node = suspects.pop()
            if node not in self._live or (node is not root and self._is_needed(node)):
                continue
            self._unlink(node)
            removed.append(node)
            suspects.extend(tensor.producer for tensor in node.operands if tensor.producer)
        return removed


@checking
def _infer_again(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Infer a node's shapes again. Small results that are now known become constants."""
    editor._stale.discard(node)
    if isinstance(layer, layers.Foreign) or not node.outputs:
        return None
    try:
        results = editor.repeat(node, node.inputs)
    except NodeError as error:  # Backends and other rules count on inputs that a layer accepts.
        infos = tuple(output.info for output in node.outputs)
        return editor.add_many(Rejected(node.kind, infos, error.cause), *node.inputs)
    if not editor.nodes:
        return results
    inherited = {size for tensor in node.operands for size in _symbols(tensor)}
    for old, new in zip(node.outputs, results, strict=True):
        shape = _best_shape(old.info.shape, new.info.shape, inherited)
        if shape != old.info.shape or new.sizes is not None:
            old.info = old.info._replace(shape=shape)
            old.sizes = old.sizes if new.sizes is None else new.sizes
            editor._stale.update(editor.readers(old))
    return None


def _symbols(tensor: Tensor) -> Iterable[Dim]:
    return (*(tensor.info.shape or ()), *(() if tensor.sizes is None else tensor.sizes.flat))


def _best_shape(old: Shape | None, new: Shape | None, better: Collection[Dim] = ()) -> Shape | None:
    """Merge two shapes that both hold for a tensor.

    An old Symbol is kept, since other tensors share it, unless the new size is known or `better`.
    """
    if old is None or new is None or old == new or len(old) != len(new):
        return old if new is None else new
    return tuple(
        b if isinstance(b, int) or (b in better and not isinstance(a, int)) else a
        for a, b in zip(old, new, strict=True)
    )


def _must_run(node: Node) -> bool:
    layer = node.layer
    if layer.has_effect or isinstance(layer, layers.Foreign):
        return True
    return any(_must_run(inner) for graph in node.subgraphs for inner in graph.nodes)
