"""Provide the command line. Results go to stdout, and messages to stderr.

Each command has a module, which is imported only when it runs. An error becomes one message and an
exit code here, and only a bug in nncli shows a traceback.
"""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

import click

from .._writing.terminal import StdoutError, emit, note, plain
from .exits import CHECK_FAILED, INTERNAL, INTERRUPTED, UNUSABLE

# What --help says of each command is here, so that it need not import them.
_COMMANDS = {
    "inspect": "Show what a model takes, gives and holds.",
    "run": "Run a model on your data, and show its answer.",
    "generate": "Generate text with a language model.",
    "serve": "Answer HTTP requests with some models, by OpenAI's API.",
    "profile": "Show where a model's time and memory go, and why.",
    "compare": "Find the first layer where two models differ.",
    "evaluate": "Measure classifiers' accuracy on labelled data.",
    "quantize": "Write a smaller and faster model, within an error that you set.",
    "extract": "Cut some layers out of a model, with their real inputs.",
    "exec": "Run an ONNX Runtime or LiteRT program on nncli.",
    "validate-support": "Check each layer of some models against each backend.",
    "backends": "List the backends, and what each can run on here.",
    "cache": "List or clear the cache of loaded networks.",
}
_BLAS_TIMEOUT = "OPENBLAS_THREAD_TIMEOUT"


class _Commands(click.Group):
    """This group imports only the command that is asked for, and makes an error one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(_import_for_good(f"{__name__}.{name}"), name)
        command.short_help = _COMMANDS[cmd_name]
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not (args[0].startswith("-") or ctx.resilient_parsing):
            ctx.fail(f"there is no command '{args[0]}'; choose from {', '.join(_COMMANDS)}")
        return super().resolve_command(ctx, args)

    def make_context(self, *arguments: Any, **keywords: Any) -> click.Context:
        with _one_message():
            return super().make_context(*arguments, **keywords)

    def invoke(self, ctx: click.Context) -> Any:
        with _one_message():
            with _idle_blas_threads_asleep():
                reading = _import_for_good("nncli._reading")  # It brings NumPy, which --help skips.
            with reading.protecting_reads():
                return super().invoke(ctx)


def _import_for_good(name: str) -> ModuleType:
    """Import a module, and keep the garbage collector away from what that makes.

    Modules live until the process ends, so scanning their objects frees nothing. The collector
    is paused during the import, and `gc.freeze` hides the objects from its later passes.
    """
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _idle_blas_threads_asleep() -> Iterator[None]:
    """Have an OpenBLAS that is loaded within this block put its idle threads to sleep soon.

    NumPy's import starts them, and each would spin for a tenth of a second on a core that loading
    needs. OpenBLAS reads the setting once. It is then removed, or `exec` would pass it on.
    """
    if _BLAS_TIMEOUT in os.environ:
        yield
        return
    os.environ[_BLAS_TIMEOUT] = "20"  # They spin for 2^20 cycles.
    try:
        yield
    finally:
        del os.environ[_BLAS_TIMEOUT]


@contextmanager
def _one_message() -> Iterator[None]:
    try:
        with _explaining():
            yield
    except KeyboardInterrupt:
        note("Interrupted.")
        sys.exit(INTERRUPTED)


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"Warning: {message}")
            yield
    except (click.exceptions.NoArgsIsHelpError, click.exceptions.Exit, click.Abort):
        raise
    except click.UsageError as error:  # It may quote a file's name.
        raise click.UsageError(plain(error.format_message()), error.ctx) from None
    except click.ClickException:
        raise
    except Exception as error:
        _explain(error)


def _explain(error: Exception) -> NoReturn:
    # This import is late because it brings NumPy, which --help does without.
    from ..runtime.network.errors import HOW_TO_REPORT, Error, UnsupportedError

    if isinstance(error, Error | StdoutError):
        _fail(error, CHECK_FAILED if isinstance(error, UnsupportedError) else UNUSABLE)
    if isinstance(error, MemoryError):
        _fail(f"there is not enough memory. {error}".strip(), UNUSABLE)
    if isinstance(error, OSError):
        with suppress(StdoutError):  # The failure may be click's, in printing the help.
            emit("")
        _fail(error, UNUSABLE)
    from traceback import format_tb

    note("".join(format_tb(error.__traceback__)).rstrip())
    _fail(f"internal error ({type(error).__name__}: {error}).\n{HOW_TO_REPORT}", INTERNAL)


def _fail(message: object, code: int) -> NoReturn:
    note(f"Error: {message}")
    sys.exit(code)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""Exit codes: 0 for success, 1 when a check says no, 2 for bad usage or a bad file,
70 for a bug in nncli, and 130 after Ctrl-C.

\b
For completion in bash (or zsh, with zsh_source):
  eval "$(_NNCLI_COMPLETE=bash_source nncli)"
""",
)
@click.version_option(package_name="nncli", message="nncli %(version)s")
def main() -> None:
    """Inspect, run, profile, compare, evaluate and check TFLite and ONNX models."""
    # Without this, Python would spend a tenth of a short run on freeing modules.
    atexit.register(gc.freeze)
    emit("")  # A closed stdout is refused before the work is done.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
