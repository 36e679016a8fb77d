"""Gives the expansion check a TFLite model's call graph, before any subgraph is converted."""

from typing import NamedTuple

from ..expansion import check_calls
from .options import option_values
from .schema import File, OperatorEntry

# These options name subgraphs. A loop's subgraphs are converted twice, as a rule.
CALLS = {
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index") * 2,
    "CALL_ONCE": ("init_subgraph_index",),
    "STABLEHLO_COMPOSITE": ("decomposition_subgraph_index",),
    "STABLEHLO_CASE": ("branch_subgraph_indices",),
}


class _CalledSubgraph(NamedTuple):
    number: int

    def __str__(self) -> str:
        return f"subgraph {self.number}"


def called_subgraphs(entry: OperatorEntry) -> list[int]:
    """Return the numbers of the subgraphs that an operator runs, once for each conversion."""
    names = () if entry.custom else CALLS.get(entry.name, ())
    options = option_values(entry, names) if names else {}
    values = (options[name] for name in names if name in options)
    return [number for one in values for number in (one if isinstance(one, tuple) else [one])]


def check_expansion(file: File, root: int) -> None:
    """Refuse a model whose subgraphs recurse, nest too deeply or grow too large."""

    def contents(body: _CalledSubgraph) -> tuple[int, list[_CalledSubgraph]]:
        operators = file.subgraph(body.number).operators
        called = (number for entry in operators for number in called_subgraphs(entry))
        return len(operators), list(map(_CalledSubgraph, called))

    check_calls(_CalledSubgraph(root), contents)
