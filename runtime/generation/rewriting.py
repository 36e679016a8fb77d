"""Transforms and helpers that prepare an exported decoder for generation.

Every decoder loses the outputs that generation does not read, such as attention maps. A merged one
is two traces under one If: the first reads a whole prompt, and computes the keys and values of
cross attention; the other continues from a cache, and may be right only for one token at a time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..network import Builder, Graph, Model, Node, Tensor, constant, layers
from ..network.layers import Op
from ..optimizer.control_flow import inline_known_branch
from ..optimizer.editor import GraphEditor
from ..optimizer.operands import scalar
from ..options import Options
from .example import Example, UnsuitableError
from .ports import Companion, DecoderPorts, PortReader

_ORDERINGS = Op.LESS, Op.LESS_EQUAL, Op.GREATER, Op.GREATER_EQUAL


@dataclass(eq=False, kw_only=True)
class DecoderModel(Model):
    """A decoder model gives logits, and then each cache that is fed back."""

    ports: DecoderPorts
    # A text of one of these lengths takes other weights than a shorter one, for all of its tokens.
    switches: list[int] = field(default_factory=list)

    @property
    def inputs(self) -> dict[str, Tensor]:
        return dict(zip(self.input_names, self.graph.inputs, strict=True))

    def fields_with(self, graph: Graph, output_names: list[str]) -> dict[str, Any]:
        """Return the fields of this model with another graph, whose inputs have their names."""
        names = [tensor.name for tensor in graph.inputs]
        return vars(self) | {"graph": graph, "input_names": names, "output_names": output_names}


@dataclass(frozen=True)
class PrepareDecoder:
    """This transform makes a `DecoderModel` for texts of some length, and refuses other models."""

    read_ports: PortReader
    options: Options
    length: int
    # Without this, a merged decoder that has no encoder keeps both of its branches.
    takes_branch_with_past: bool

    def __call__(self, model: Model, net: Builder) -> DecoderModel:
        ports = self.read_ports(model)
        keep_outputs(model, [ports.logits, *(cache.present for cache in ports.caches)])
        fields: dict[str, Any] = vars(model) | {"overridable": {}}
        decoder = DecoderModel(**fields, ports=ports)
        if self.takes_branch_with_past or ports.cross_inputs:
            take_branch(model, ports, True, net, self.options)
        self._fix_switches(decoder, net)
        return decoder

    def _fix_switches(self, model: DecoderModel, net: Builder) -> None:
        """Settle each choice of weights by the text's length, as LongRoPE has for its tables.

        Left in the graph, it would see only the length so far, and a prompt's first pieces would
        get the weights of a short text.
        """
        example, fixed = Example(model.graph, model.inputs, model.ports, net.evaluate), {}
        choices = (node.operands[0] for node in model.graph.nodes if _chooses_constants(node))
        for condition in dict.fromkeys(choices):
            if (bound := _compared_number(condition)) is None:
                continue
            try:
                holds = example.function([condition]).compiled()
                # The length may be given as the last position, and either side may have the bound.
                values = {n: holds(n - 1)[0] for n in range(max(bound - 1, 1), bound + 3)}
            except UnsuitableError:
                continue
            for length, value in values.items():
                if value.size == 1 and value != values.get(length - 1, value):
                    model.switches.append(length)
                    fixed[condition] = constant(value if self.length >= length else ~value)
        model.switches.sort()
        _substitute(model.graph, fixed)


def _chooses_constants(node: Node) -> bool:
    is_choice = isinstance(node.layer, layers.If | layers.Select)
    return is_choice and all(tensor.value is not None for tensor in node.operands[1:])


def _compared_number(condition: Tensor) -> int | None:
    """Return the count that a condition compares one number with, if it is such a condition."""
    node = condition.producer
    if node is None or getattr(node.layer, "op", None) not in _ORDERINGS:
        return None
    if condition.info.shape not in ((), (1,)):
        return None
    return next((int(n) for n in map(scalar, node.operands) if n and 1 < n < 2**24), None)


def keep_last_logits(model: Model, net: Builder) -> Model:
    """Slice out the last position's logits, so that the optimizer can skip the others."""
    model.graph.outputs[0] = last_logits(net, model.graph.outputs[0])
    model.graph.nodes += net.nodes
    return model


def last_logits(net: Builder, logits: Tensor) -> Tensor:
    net.sources = logits.producer.sources if logits.producer else ()
    return logits if len(logits.info.shape or ()) == 2 else net.cut(logits, 1, -1)


def keep_outputs(model: Model, names: Sequence[str]) -> None:
    outputs = dict(zip(model.output_names, model.graph.outputs, strict=True))
    model.output_names, model.graph.outputs = list(names), [outputs[name] for name in names]


def take_branch(
    model: Model, ports: DecoderPorts, has_past: bool, net: Builder, options: Options
) -> None:
    """Replace a merged decoder's If with one of its branches."""
    for name in ports.with_role(Companion.USES_CACHE):
        flag = model.graph.inputs[model.input_names.index(name)]
        _substitute(model.graph, {flag: constant([has_past], flag.dtype)})
        GraphEditor(model.graph, net.evaluate, options).sweep(inline_known_branch)


def _substitute(graph: Graph, replacements: Mapping[Tensor, Tensor]) -> None:
    for node in graph.nodes:
        node.inputs = [tensor and replacements.get(tensor, tensor) for tensor in node.inputs]
