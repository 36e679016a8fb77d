"""Where `nncli run` saves its tensors."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from .._inputs import InputRequest, Inputs
from .._inputs.assignment import Ports
from .._outputs.results import Result
from .._outputs.saving import HOLD_SEVERAL, SUFFIXES, check_room, save
from .._outputs.waveforms import as_waveform, save_waveform
from .._writing.terminal import note
from .._writing.text import counted
from ..runtime.network import Array, InputError
from .output_files import check_output, form_of
from .runner import Outcome, Runner, Saving


class Targets:
    """Each `[NAME=]FILE` is checked before the run."""

    def __init__(
        self, saving: Saving, runner: Runner, request: InputRequest, inputs: Inputs
    ) -> None:
        self._saving, model = saving, runner.model
        hidden = inputs.windows.hidden if inputs.windows else ()
        names = [name for name in model.output_names if name not in hidden]
        # Only the run tells the names of dumped tensors, a sequence's items and an embedding.
        has_sequence = any(tensor.info.sequence for tensor in model.network.outputs)
        is_open = bool(runner.settings.dumps or has_sequence or inputs.texts)
        self._rate = request.rate or inputs.rate
        for target in saving.targets:
            _check(target, names, is_open)
            if target.lower().endswith(".wav") and not self._rate:
                from .._inputs.sounds import stated_rate

                self._rate = stated_rate(model)
                if not self._rate:
                    raise InputError(f"'{target}' needs a sample rate; give it with --rate")

    def save(self, outcome: Outcome, waveform: Callable[[str], Array] | None = None) -> list[Path]:
        """`waveform` gives a tensor's samples for a .wav file, in place of the outcome's."""
        paths, results = [], outcome.results
        for target in self._saving.targets:
            name, path = Ports("output", list(results)).split(target)
            suffix = form_of(path, SUFFIXES)
            if name is None and suffix not in HOLD_SEVERAL:
                name = outcome.embedding
            chosen = results if name is None else {name: results[name]}
            check_room(path, suffix, chosen)
            if suffix == ".wav":
                ((name, result),) = chosen.items()
                samples = waveform(name) if waveform else as_waveform(name, result.real)
                assert self._rate
                note(f"Saved {save_waveform(path, samples, self._rate)} in '{path}'.")
            else:
                _save_tensors(path, suffix, chosen, self._saving.dequantize)
            paths.append(path)
        return paths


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
