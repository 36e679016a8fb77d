"""`nncli run --windows`: a recording piece by piece, with the state that joins the pieces."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .._inputs import InputRequest, Inputs, Say, gather_inputs
from .._inputs.folder_input import Notes
from .._outputs.results import Result
from .._outputs.waveforms import as_waveform
from .._writing.progress import with_progress
from .._writing.terminal import note
from .._writing.text import Document
from ..runtime.network import Array, InputError
from ..runtime.network.limits import check_limit
from .run_targets import Targets
from .runner import Outcome, Runner, Saving

if TYPE_CHECKING:
    from .._inputs.windows import Windows


def window_rows(runner: Runner, inputs: Inputs, say: Say) -> Iterator[tuple[Document, Outcome]]:
    windows, feeds = inputs.windows, inputs.feeds
    assert windows
    once = Notes(say)
    for at, (start, end, array) in enumerate(windows):
        feeds = feeds | {windows.name: array}
        outcome = runner.run(replace(inputs, feeds=feeds), (), once, keeps_state=at > 0)
        feeds, once.is_first = feeds | outcome.state, False
        yield outcome.row(str(windows.sound.path)) | {"start": start, "end": end}, outcome


def recording_rows(runner: Runner, request: InputRequest, saving: Saving) -> Iterator[Document]:
    """After the last, `saving` gets each tensor of all the windows."""
    inputs = gather_inputs(runner.model, request, note)
    assert inputs.windows
    targets = Targets(saving, runner, request, inputs)
    parts: dict[str, list[Result]] = {}
    for row, outcome in with_progress(window_rows(runner, inputs, note), len(inputs.windows)):
        for name, result in outcome.results.items() if saving.targets else ():
            size = len(inputs.windows) * result.stored.nbytes
            check_limit("tensor_bytes", size, f"keeping '{name}' for every window")
            parts.setdefault(name, []).append(result)
        yield row
    stacked = {name: _stacked(name, results) for name, results in parts.items()}
    targets.save(Outcome({}, stacked, {}, {}), partial(_joined, parts, inputs.windows))


def _stacked(name: str, results: list[Result]) -> Result:
    if len({result.stored.shape for result in results}) > 1:
        raise InputError(f"'{name}' changes its shape between windows; save the rows in .jsonl")
    return results[0]._replace(stored=np.stack([result.stored for result in results]))


def _joined(parts: Mapping[str, list[Result]], windows: "Windows", name: str) -> Array:
    """End to end, without what stands for the silence that filled the last window."""
    pieces = [as_waveform(name, result.real) for result in parts[name]]
    if windows.hop not in (windows.length, len(pieces[0])):
        raise InputError(
            f"the windows' waveforms have {len(pieces[0])} samples and start {windows.hop} "
            "apart, so they cannot be joined; leave out --hop"
        )
    length = round(len(windows.sound.samples) * len(pieces[0]) / windows.hop)
    return np.concatenate(pieces)[:length]
