"""Check a run's outputs against expected tensors, its time against a limit, and for NaN.

Each check gives a verdict with the keys `check`, `passed` and `message`, so that every format can
show any of them.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._inputs import Say
from .._inputs.arrays import as_numbers, to_array
from .._inputs.assignment import NamedPorts
from .._inputs.contents import Content
from .._results import Result, in_numpy_type, named_arrays
from .._writing.text import Document
from ..runtime.network import Array, InputError, Source

_FLOAT_ATOL, _FLOAT_RTOL = 1e-5, 1e-3


def verdict_of(check: str, passed: bool, message: str, **more: Any) -> Document:
    return {"check": check, "passed": passed, "message": message, **more}


def check_in_words(check: Document) -> str:
    return f"{'Passed' if check['passed'] else 'Failed'}: {check['message']}."


def check_time(median_ms: float, runs: int, limit_ms: float) -> Document:
    message = f"the median of {runs} runs is {median_ms:.4g} ms, and the limit is {limit_ms:g} ms"
    return verdict_of("max-ms", median_ms <= limit_ms, message, median_ms=median_ms)


def check_expected(
    results: Mapping[str, Result],
    files: Sequence[str],
    atol: float | None,
    rtol: float | None,
    say: Say,
) -> list[Document]:
    ports = NamedPorts("output", list(results))
    expected = ports.assign(list(map(ports.split, files)), say)
    return [
        compare_tensor(name, results[name], *source, atol, rtol)
        for name, source in expected.items()
    ]


def compare_tensor(
    name: str, result: Result, path: Path, content: Content, atol: float | None, rtol: float | None
) -> Document:
    def verdict(passed: bool, finding: str, error: float | None = None) -> Document:
        return verdict_of("expect", passed, f"'{name}' {finding}", tensor=name, max_error=error)

    got, shape = result.real, result.stored.shape
    info = result.info._replace(shape=shape, sequence=False)
    wanted, _ = to_array(path, content, info, shape)
    if wanted.shape != shape and (wanted.size or got.size):
        return verdict(False, f"is {list(shape)}, but '{path}' is {list(wanted.shape)}")
    wanted = wanted.reshape(shape)
    if got.dtype.kind == "U":
        wrong = np.count_nonzero(got != wanted.astype(str))
        return verdict(not wrong, f"differs from '{path}' in {wrong} of {got.size} strings")
    wanted = as_numbers(path, wanted)
    if info.quantization and wanted.dtype.kind in "iu":
        wanted = info.quantization.dequantize(wanted)
    if got.dtype.kind in "fc" and wanted.dtype.kind == got.dtype.kind:
        with np.errstate(over="ignore"):  # Text is read as float64.
            wanted = wanted.astype(got.dtype)
    step = np.abs(info.quantization.spread(shape)[0]) if info.quantization else None
    errors, failing = differences(got, wanted, step, atol, rtol)
    if result.parts:  # What a file holds in the place of padding means nothing.
        errors, failing = (
            np.where(result.is_padding, 0, x).astype(x.dtype) for x in (errors, failing)
        )
    largest = float(errors.max(initial=0))
    if not failing.any():
        return verdict(True, f"matches '{path}'; the largest error is {largest:.3g}", largest)
    worst = np.unravel_index(np.where(failing, errors, -1).argmax(), shape)
    finding = (
        f"differs from '{path}' in {np.count_nonzero(failing)} of {got.size} values; the worst, "
        f"at {list(map(int, worst))}, is {got[worst]!s} where {wanted[worst]!s} is expected"
    )
    return verdict(False, finding, largest)


def differences(
    got: Array, wanted: Array, step: Array | None, atol: float | None, rtol: float | None
) -> tuple[Array, Array]:
    """Return each value's error, and whether it is too large. `step` is a quantization's scale."""
    is_float = got.dtype.kind in "fc"
    usual = _FLOAT_ATOL * is_float if step is None else 1.001 * step
    if rtol is None:
        rtol = _FLOAT_RTOL if is_float and step is None else 0
    errors = _errors(got, wanted)
    with np.errstate(invalid="ignore"):
        allowed = (usual if atol is None else atol) + rtol * np.abs(wanted * 1.0)
    return errors, ~((errors <= allowed) | (errors == 0)) | np.isinf(errors)


def _errors(got: Array, wanted: Array) -> Array:
    """Return the absolute errors. NaN matches only NaN, and an infinity only itself."""
    if got.dtype.kind in "biu" and wanted.dtype.kind in "biu":
        # A float64 would lose some of an int64's bits.
        return np.asarray(np.abs(got.astype(object) - wanted.astype(object)), np.float64)
    with np.errstate(all="ignore"):
        errors = np.abs(got.astype(np.result_type(got, np.float64)) - wanted)
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return np.where(same, 0, np.where(np.isnan(errors), np.inf, errors))


class FiniteCheck:
    """This check is shown a run's tensors in order, and finds the first NaN or infinity.

    Attention masks hold infinities on purpose, so those fail only if they reach an output.
    """

    def __init__(self, feeds: Mapping[str, Any]) -> None:
        # "NaN" and "an infinity" each have the first tensor that holds one, and what made it.
        self._first: dict[str, tuple[str, Source | None]] = {}
        for name, value in feeds.items():
            self.see(name, value, None)

    def see(self, name: str, value: Any, source: Source | None) -> None:
        if "NaN" in self._first:
            return
        for _, array in named_arrays({name: value}):
            for kind in _non_finite_kinds(array):
                self._first.setdefault(kind, (name, source))

    def explain(self, error: InputError) -> InputError:
        """Add the first NaN to a run's error, since it may be why a later layer failed."""
        return (
            InputError(f"{error}\nBefore that, {self._origin('NaN')}.")
            if "NaN" in self._first
            else error
        )

    def verdict(self, outputs: Mapping[str, Any]) -> Document:
        reached = {kind for _, array in named_arrays(outputs) for kind in _non_finite_kinds(array)}
        kind = "NaN" if "NaN" in self._first else next(iter(reached), None)
        if kind is None:
            message = "no layer makes a NaN, and every output is finite"
            return verdict_of("finite", True, message, tensor=None, layer=None)
        if kind not in self._first:
            return verdict_of("finite", False, f"a constant holds {kind}", tensor=None, layer=None)
        name, source = self._first[kind]
        message = self._origin(kind)
        if kind == "NaN" and self._first.get("an infinity", (name,))[0] != name:
            message += f"; before it, {self._origin('an infinity')}"
        return verdict_of("finite", False, message, tensor=name, layer=source and source.name)

    def _origin(self, kind: str) -> str:
        name, source = self._first[kind]
        if source is None:
            return f"the input '{name}' already holds {kind}"
        layer = f"the layer '{source.name}' ({source.operator})"
        return f"{layer} is the first to make {kind}, in '{name}'"


def _non_finite_kinds(stored: Array) -> list[str]:
    array = in_numpy_type(stored)
    if array.dtype.kind not in "fc" or np.isfinite(array).all():
        return []
    tests = {"an infinity": np.isinf, "NaN": np.isnan}
    return [kind for kind, test in tests.items() if test(array).any()]
