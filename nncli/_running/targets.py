"""The files in which `nncli run` saves tensors."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from .._card import ModelCard
from .._inputs.assignment import Ports
from .._inputs.sounds import Sound
from .._outputs.report import Report
from .._outputs.saving import HOLD_SEVERAL, SUFFIXES, check_room, save
from .._outputs.waveforms import as_waveform, save_waveform
from .._results import Result, stacked
from .._writing.files import check_output, form_of, is_stream
from .._writing.terminal import note
from .._writing.text import counted
from ..runtime.network import Array, InputError, check_limit


class Targets:
    """Each target is `[NAME=]FILE`, and is checked before the run.

    `names` are the outputs. With `is_open`, only the run tells the names of further tensors.
    `main` is the tensor that a file gets if it holds one and names none.
    """

    def __init__(
        self,
        targets: Sequence[str],
        names: list[str],
        is_open: bool,
        main: str | None,
        rate: int | None,
    ) -> None:
        self._targets, self._main, self._rate = targets, main, rate
        for target in targets:
            _check(target, names, is_open)
            if target.lower().endswith(".wav") and not rate:
                raise InputError(f"'{target}' needs a sample rate; give it with --rate")

    def wants(self, name: str) -> bool:
        """Whether any file may be for this tensor."""

        def is_for(target: str) -> bool:
            if target.startswith(f"{name}="):
                return True
            holds_all = Path(target).suffix.lower() in HOLD_SEVERAL or is_stream(Path(target))
            return holds_all or self._main in (name, None)

        return any(map(is_for, self._targets))

    def save(
        self,
        results: Mapping[str, Result],
        dequantize: bool,
        waveform: Callable[[str], Array] | None = None,
    ) -> None:
        """`waveform` gives a tensor's samples for a .wav file, in place of the result's."""
        for target in self._targets:
            name, path = Ports("output", list(results)).split(target)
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
                _save_tensors(path, suffix, chosen, dequantize)


class Collection:
    """The wanted tensors of all the parts of one file: its texts, windows or frames."""

    def __init__(self, is_wanted: Callable[[str], bool]) -> None:
        self._is_wanted, self._bytes = is_wanted, 0
        self._parts: dict[str, list[Result]] = {}
        self._last: Report | None = None
        self.is_whole = True

    def add(self, report: Report) -> None:
        self.is_whole &= not report.sample.error
        self._last = report
        for name, result in report.results.items():
            if self._is_wanted(name):
                self._bytes += result.stored.nbytes
                check_limit("tensor_bytes", self._bytes, f"keeping '{name}' for every part")
                self._parts.setdefault(name, []).append(result)

    def results(self) -> dict[str, Result]:
        """Each text is a row of the first axis already. Windows and frames get a new one."""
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


def saved_rate(card: ModelCard, content: object) -> int | None:
    """Return the rate of a .wav file: the user's, or else the sound's, or else the model's."""
    return (
        card.flags.rate or getattr(content, "rate", None) or (card.rate[0] if card.rate else None)
    )


def _check(target: str, names: list[str], is_open: bool) -> None:
    splits = [at for at, sign in enumerate(target) if sign == "=" and is_open]
    if not splits or target.partition("=")[0] in names:
        name, path = Ports("output", names).split(target)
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
    has_codes = not dequantize and any(one.info.quantization for one in results.values())
    remark = "; quantized ones stay integers, unless you add --dequantize" * has_codes
    note(f"Saved {counted(len(results), 'tensor')} in '{path}'{remark}.")
