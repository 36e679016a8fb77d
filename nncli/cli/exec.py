"""Define `nncli exec`, which runs a program written for another engine on nncli.

Packages with those engines' names are put first on PYTHONPATH, so that the program's child
processes get them too.
"""

import os
import shutil
import sys
from pathlib import Path
from zipfile import is_zipfile

import click

from .._interfaces import observers
from ..runtime.host.system import become
from ..runtime.network import InputError

_STAND_INS = Path(observers.__file__).with_name("path")


@click.command(
    context_settings={"allow_interspersed_args": False},
    options_metavar="[--profile] [--record DIR] [-m]",
)
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as for `python -m`.")
@click.option(
    "--profile",
    is_flag=True,
    help="At the end, print each model's calls, time and slowest layers on stderr.",
)
@click.option(
    "--record",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Save a few of each model's inputs there, for run, profile and compare.",
)
@click.argument("program", type=click.Path(readable=False))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def exec(
    is_module: bool, profile: bool, record: Path | None, program: str, args: tuple[str, ...]
) -> None:
    """Run a Python program, with nncli in place of ONNX Runtime and LiteRT.

    PROGRAM is a Python file, or a command that a package has installed. Its imports of onnxruntime,
    ai_edge_litert and tflite_runtime get nncli's interfaces, and so does tf.lite.Interpreter. All
    that follows PROGRAM is passed to it, and the exit status is its own.
    """
    target = ["-m", program] if is_module else ["--", _script(program)]
    paths = filter(None, (str(_STAND_INS), os.environ.get("PYTHONPATH")))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    if profile:
        environment[observers.PROFILE] = "1"
    if record:
        record.mkdir(parents=True, exist_ok=True)
        environment[observers.RECORD] = str(record.absolute())
    become([sys.executable, *target, *args], environment)


def _script(program: str) -> str:
    if program == "-" or os.path.exists(program):
        return program
    found = shutil.which(program, path=os.path.dirname(sys.executable)) or shutil.which(program)
    if found is None:
        raise InputError(
            f"there is no file or command '{program}'; for a module, write -m before it"
        )
    with open(found, "rb") as file:
        start = file.read(1024)
    # On Windows, an installed command is a launcher with a ZIP at its end, which Python runs.
    if not ((start.startswith(b"#!") and b"python" in start) or is_zipfile(found)):
        raise InputError(f"'{found}' is not a Python program; write `nncli exec app.py`")
    return found
