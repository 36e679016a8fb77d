"""Save tensors in the files that `nncli run --output` names.

The paths are checked before the run, so that a long run is not lost to a mistyped name.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from .._inputs import Sample
from .._inputs.assignment import NamedPorts
from .._inputs.sounds import Sound
from .._outputs.report import Report
from .._outputs.saving import HOLD_SEVERAL, SUFFIXES, check_room, save
from .._outputs.waveforms import as_waveform, save_waveform
from .._pipeline import Preparation
from .._results import Result, stacked
from .._writing.files import check_output, form_of, is_stream
from .._writing.terminal import note
from .._writing.text import counted
from ..runtime.network import Array, InputError, check_limit


class Targets:
    """These are the files to save, each given as `[NAME=]FILE`."""

    def __init__(
        self,
        targets: Sequence[str],
        preparation: Preparation,
        first: Sample,
        dumps: bool,
        dequantize: bool,
    ) -> None:
        card, content = preparation.card, first.content
        self._targets, self._dequantize = targets, dequantize
        self._main = preparation.task(first.kind).main_output if targets else None
        windowing = content.windowing if isinstance(content, Sound) else None
        names = [name for name in card.outputs if not (windowing and name in windowing.hidden)]
        # Only the run tells the names of dumped tensors, a sequence's items and an embedding.
        has_sequence = any(output.info.sequence for output in card.outputs.values())
        self._rate = card.flags.rate or getattr(content, "rate", None)
        for target in targets:
            _check(target, names, is_open=bool(dumps or has_sequence or self._main))
            if target.lower().endswith(".wav") and not self._rate:
                if card.rate is None:
                    raise InputError(f"'{target}' needs a sample rate; give it with --rate")
                self._rate, _ = card.rate

    def wants(self, name: str) -> bool:
        """Return whether any file may be for this tensor."""

        def is_for(target: str) -> bool:
            if target.startswith(f"{name}="):
                return True
            holds_all = Path(target).suffix.lower() in HOLD_SEVERAL or is_stream(Path(target))
            return holds_all or self._main in (name, None)

        return any(map(is_for, self._targets))

    def save(
        self, results: Mapping[str, Result], waveform: Callable[[str], Array] | None = None
    ) -> None:
        """Write the files. For a .wav file, `waveform` may give the samples."""
        for target in self._targets:
            name, path = NamedPorts("output", list(results)).split(target)
            suffix = form_of(path, SUFFIXES)
            if name is None and suffix not in HOLD_SEVERAL:
                name = self._main
            chosen = results if name is None else {name: results[name]}
            check_room(path, suffix, chosen)
            if suffix == ".wav":
                ((name, result),) = chosen.items()
                samples = waveform(name) if waveform else as_waveform(name, result.real)
                assert self._rate
                note(f"Saved {save_waveform(path, samples, self._rate)} in '{path}'.")
            else:
                _save_tensors(path, suffix, chosen, self._dequantize)


class Collection:
    """A collection has the wanted tensors of all the texts, windows or frames of one file."""

    def __init__(self, is_wanted: Callable[[str], bool]) -> None:
        self._is_wanted, self._bytes = is_wanted, 0
        self._parts: dict[str, list[Result]] = {}
        self._last: Report | None = None

    def add(self, report: Report) -> None:
        self._last = report
        for name, result in report.results.items():
            if self._is_wanted(name):
                self._bytes += result.stored.nbytes
                check_limit("tensor_bytes", self._bytes, f"keeping '{name}' for every part")
                self._parts.setdefault(name, []).append(result)

    def results(self) -> dict[str, Result]:
        """Join the parts: texts along the first axis, and windows and frames along a new one."""
        assert self._last
        if self._last.sample.kind == "text":
            return {name: stacked(name, parts) for name, parts in self._parts.items()}
        for name, parts in self._parts.items():
            if len({part.stored.shape for part in parts}) > 1:
                raise InputError(f"'{name}' changes its shape from run to run; save rows in .jsonl")
        return {
            name: parts[0]._replace(stored=np.stack([part.stored for part in parts]))
            for name, parts in self._parts.items()
        }

    def waveform(self, name: str) -> Array:
        """Join the windows' waveforms, without what stands for the silence that filled the last."""
        pieces = [as_waveform(name, result.real) for result in self._parts[name]]
        sound = self._last.sample.content if self._last else None
        if not (isinstance(sound, Sound) and sound.windowing):
            return np.concatenate(pieces)
        length, hop, _ = sound.windowing
        if hop not in (length, len(pieces[0])):
            raise InputError(
                f"the windows' waveforms have {len(pieces[0])} samples and start {hop} apart, so "
                "they cannot be joined; leave out --hop"
            )
        return np.concatenate(pieces)[: round(sound.window.end * len(pieces[0]) / hop)]


def _check(target: str, names: list[str], is_open: bool) -> None:
    splits = [at for at, sign in enumerate(target) if sign == "=" and is_open]
    if not splits or target.partition("=")[0] in names:
        name, path = NamedPorts("output", names).split(target)
        check_output(path, SUFFIXES)
        if name is None and not is_open:
            check_room(path, form_of(path, SUFFIXES), names)
        return
    *others, likeliest = target, *(target[at + 1 :] for at in reversed(splits))
    for file in others:
        with suppress(InputError):
            check_output(Path(file).expanduser(), SUFFIXES)
            return
    check_output(Path(likeliest).expanduser(), SUFFIXES)


def _save_tensors(path: Path, suffix: str, results: Mapping[str, Result], dequantize: bool) -> None:
    save(path, suffix, {key: x.real if dequantize else x.stored for key, x in results.items()})
    has_quantized = not dequantize and any(one.info.quantization for one in results.values())
    remark = "; quantized ones stay integers, unless you add --dequantize" * has_quantized
    note(f"Saved {counted(len(results), 'tensor')} in '{path}'{remark}.")
