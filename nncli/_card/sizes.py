"""Settle the sizes that a model leaves free.

The flags come first, then the data that is given, then the shape that the model's files suggest.
Only what is still free is guessed, by its name and axis.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from ..runtime.network import InputError, Model, Symbol
from .facts import Flags
from .ports import find_input

# A free size is None in the first, and its name in the second. The whole is None for a free rank.
Known: TypeAlias = tuple[int | None, ...] | None
Labelled: TypeAlias = tuple[int | str, ...] | None

_UNNAMED = Symbol().label
_PICTURE_SIDE = 224
_CHANNELS = 3
_LENGTH = 128


class Sizes:
    """These are the sizes that --shape, --dim and the files so far have settled.

    A named size is the same in every input.
    """

    def __init__(
        self,
        model: Model,
        declared: Mapping[str, Labelled],
        flags: Flags,
        example: Callable[[str], tuple[int, ...] | None],
    ) -> None:
        self._declared, self._example = declared, example
        self._dims = dict(flags.dims)
        self._named = dict(flags.dims)
        self._shapes = {find_input(model, name): shape for name, shape in flags.shapes}
        self.guessed = False
        sizes = [size for shape in self._declared.values() for size in shape or ()]
        labels = dict.fromkeys(n for n in sizes if isinstance(n, str) and n != _UNNAMED)
        for label in self._dims:
            if label not in labels:
                known = f"it has {', '.join(labels)}" if labels else "use --shape"
                raise InputError(f"the model has no free size named '{label}'; {known}")
        for name, shape in self._shapes.items():
            self.learn(name, shape)

    def learn(self, name: str, shape: tuple[int, ...]) -> None:
        """Take note of an input's shape."""
        if self._shapes.get(name, shape) != shape:
            asked = list(self._shapes[name])
            raise InputError(f"the input '{name}' is {list(shape)}, but --shape says {asked}")
        declared = self._declared[name]
        if declared is None or len(declared) != len(shape):
            return
        for label, size in zip(declared, shape, strict=True):
            if not isinstance(label, str) or label == _UNNAMED:
                continue
            if self._dims.get(label, size) != size:
                asked_size = f"--dim says {label}={self._dims[label]}"
                raise InputError(f"the input '{name}' is {list(shape)}, but {asked_size}")
            self._named.setdefault(label, size)

    def has_shape(self, name: str) -> bool:
        """Return whether --shape gives this input's shape."""
        return name in self._shapes

    def is_asked(self, name: str) -> bool:
        """Return whether --shape or --dim sets any of this input's sizes."""
        return self.has_shape(name) or not self._dims.keys().isdisjoint(self._declared[name] or ())

    def known(self, name: str) -> Known:
        """Return the input's shape, with None for each size that is still free."""
        declared = self._shapes.get(name, self._declared[name])
        if declared is None:
            return None
        return tuple(n if isinstance(n, int) else self._named.get(n) for n in declared)

    def complete(self, name: str) -> tuple[tuple[int, ...], list[str]]:
        """Return the input's shape with every size settled, and the choices that this took."""
        declared = self._shapes.get(name, self._declared[name])
        if declared is None:
            self.guessed = True
            return self._example(name) or (1,), ["the shape"]
        shape, chosen = [], []
        for axis, size in enumerate(declared):
            if isinstance(size, int) or size in self._named:
                shape.append(size if isinstance(size, int) else self._named[size])
                continue
            example = self._example(name)
            shape.append(example[axis] if example else self._guess(size, axis, len(declared)))
            chosen.append(f"{shape[-1]} for {f'axis {axis}' if size == _UNNAMED else size}")
            if size != _UNNAMED:
                self._named[size] = shape[-1]
            self.guessed = True
        return tuple(shape), chosen

    def _guess(self, label: str, axis: int, rank: int) -> int:
        terms = [term.strip() for term in label.split("+")]
        if len(terms) > 1:  # Exporters write "past_sequence_length + sequence_length".
            return sum(
                int(term) if term.isdecimal() else self._named.setdefault(term, _LENGTH)
                for term in terms
            )
        words = label.lower()
        if "batch" in words:
            return 1
        if "seq" in words or "length" in words:
            return _LENGTH
        if axis == 0 and rank > 1:
            return 1
        if rank == 4:
            return _CHANNELS if "channel" in words else _PICTURE_SIDE
        return _LENGTH


def labelled(shape: Sequence[int | Symbol] | None, batch_axis: int) -> Labelled:
    """Name a shape's free sizes. TFLite names none, so an unnamed batch axis is called "batch"."""
    if shape is None:
        return None
    sizes = [size if isinstance(size, int) else size.label for size in shape]
    if len(sizes) > 1 and sizes[batch_axis] == _UNNAMED:
        sizes[batch_axis] = "batch"
    return tuple(sizes)
