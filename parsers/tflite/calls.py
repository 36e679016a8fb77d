"""Gives the expansion check a TFLite model's call graph, before any subgraph is converted."""

from typing import NamedTuple

from ..expansion import check_calls
from ..unsupported import UnsupportedFormError
from .options import builtin_options
from .schema import File

# These options name a subgraph. A loop's subgraphs are converted twice, as a rule.
_CALLS = {
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index") * 2,
    "CALL_ONCE": ("init_subgraph_index",),
    "STABLEHLO_COMPOSITE": ("decomposition_subgraph_index",),
}


class _CalledSubgraph(NamedTuple):
    number: int

    def __str__(self) -> str:
        return f"subgraph {self.number}"


def check_expansion(file: File, root: int) -> None:
    """Refuse a model whose subgraphs recurse, nest too deeply or grow too large."""

    def contents(body: _CalledSubgraph) -> tuple[int, list[_CalledSubgraph]]:
        operators, calls = file.subgraph(body.number).operators, []
        for entry in operators:
            if not entry.custom and (names := _CALLS.get(entry.name)):
                try:
                    options = builtin_options(entry, names)
                except UnsupportedFormError:  # Its subgraphs will then not be read.
                    continue
                calls += [_CalledSubgraph(options[name]) for name in names if name in options]
        return len(operators), calls

    check_calls(_CalledSubgraph(root), contents)
