"""Finds which operators lie between some tensors and others.

It sees a file only as operators with named inputs and outputs, so it serves both formats.
"""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from ..runtime.network import Array, InputError
from ..runtime.profiling.tracing import no_such_tensor


class Operator(NamedTuple):
    inputs: Sequence[str]
    outputs: Sequence[str]
    # It needs the effects of these earlier operators, as a read needs a variable's assignment.
    after: Sequence[int] = ()


class Cut(NamedTuple):
    # These are indices into the file's operators.
    operators: list[int]
    inputs: list[str]
    outputs: list[str]


class SourceGraph(Protocol):
    """A source graph lists a file's operators, and writes a model of some of them."""

    operators: list[Operator]

    def write(self, cut: Cut, values: Mapping[str, Array], is_whole: bool) -> bytes:
        """Return a model of the cut, whose ports have the shapes of their `values`.

        Unless `is_whole`, its weights may stay in other files.
        """


def names_in(texts: Sequence[str], known: Collection[str]) -> list[str]:
    """Return the tensors that the texts name. Commas separate names, unless a name has them."""
    parts = (part for text in texts for part in ([text] if text in known else text.split(",")))
    return list(dict.fromkeys(_whole_name(part, known) for part in parts))


def _whole_name(text: str, known: Collection[str]) -> str:
    """Return the one known name that the text stands for.

    The text may be a pattern. TFLite joins the names of fused nodes with semicolons, and the first
    of those will do.
    """
    if text in known:
        return text
    short, text = {name: name.partition(";")[0] for name in known}, text.strip()
    found = [name for name in known if text in (name, short[name])]
    found = found or [x for x in known if fnmatchcase(x, text) or fnmatchcase(short[x], text)]
    if not found:
        raise InputError(no_such_tensor(text, list(short.values())))
    if len(found) > 1:
        raise InputError(f"'{text}' fits {len(found)} tensors: '{found[0]}', '{found[1]}'")
    return found[0]


def cut_between(
    operators: list[Operator], fed: Sequence[str], starts: Sequence[str], ends: Sequence[str]
) -> Cut:
    """Return the cut from `starts` to `ends`.

    Whatever else its operators read that depends on the model's `fed` inputs is an input too.
    """
    producers = {name: at for at, one in enumerate(operators) for name in one.outputs}
    varying, inside = _downstream(operators, fed), _downstream(operators, starts)
    for name in ends:
        if name in starts or (name not in inside and (name in varying or set(starts) != set(fed))):
            raise InputError(f"'{name}' does not come after {', '.join(map(repr, starts))}")
    kept: set[int] = set()
    reached: set[str] = set()
    pending = [producers[name] for name in ends if name in producers]
    while pending:
        if (at := pending.pop()) in kept:
            continue
        kept.add(at)
        pending += operators[at].after
        for name in operators[at].inputs:
            if name in starts or (name in varying and name not in inside):
                reached.add(name)
            elif name in producers:
                pending.append(producers[name])
    # Another output of a kept operator is computed anyway.
    inputs = [x for x in {**dict.fromkeys(starts), **varying} if producers.get(x) not in kept]
    return Cut(sorted(kept), [name for name in inputs if name in reached], list(ends))


def _downstream(operators: list[Operator], names: Sequence[str]) -> dict[str, None]:
    """Return the tensors and all that is computed from them, in order."""
    readers: dict[str | int, list[int]] = {}
    for at, operator in enumerate(operators):
        sources: list[str | int] = [*operator.inputs, *operator.after]
        for source in sources:
            readers.setdefault(source, []).append(at)
    seen: set[int] = set()
    pending: list[str | int] = list(names)
    while pending:
        for at in set(readers.get(pending.pop(), ())) - seen:
            seen.add(at)
            pending += [at, *operators[at].outputs]
    return dict.fromkeys([*names, *(name for at in sorted(seen) for name in operators[at].outputs)])
