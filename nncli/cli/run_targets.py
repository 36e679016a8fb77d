"""Where `nncli run` saves its tensors."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .._inputs.assignment import Ports
from .._outputs.saving import SUFFIXES, check_room, save
from .._writing.terminal import note
from .._writing.text import counted
from ..runtime.network import InputError, Model
from .output_files import check_output, form_of
from .runner import Outcome


def check_target(target: str, model: Model, dumps: Sequence[str]) -> None:
    """Refuse a `[NAME=]FILE` before the run."""
    names = model.output_names
    # Only the run tells the names of dumped tensors, and of a sequence's items.
    is_open = bool(dumps) or any(tensor.info.sequence for tensor in model.network.outputs)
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


def save_target(target: str, outcome: Outcome, dequantize: bool) -> Path:
    results = outcome.outputs | outcome.dumped
    name, path = Ports("output", list(results)).split(target)
    chosen = results if name is None else {name: results[name]}
    arrays = {key: one.real if dequantize else one.stored for key, one in chosen.items()}
    save(path, form_of(path, SUFFIXES), arrays)
    has_codes = not dequantize and any(one.info.quantization for one in chosen.values())
    remark = "; quantized ones stay integers, unless you add --dequantize" * has_codes
    note(f"Saved {counted(len(arrays), 'tensor')} in '{path}'{remark}.")
    return path
