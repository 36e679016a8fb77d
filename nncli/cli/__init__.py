"""The command line. Results go to stdout, and messages to stderr."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, NoReturn

import click

from .._writing.terminal import StdoutError, emit, note, plain
from .exits import CHECK_FAILED, INTERNAL, INTERRUPTED, UNUSABLE

_COMMANDS = [
    "inspect",
    "run",
    "generate",
    "profile",
    "compare",
    "exec",
    "validate-support",
    "backends",
    "cache",
]


class _Commands(click.Group):
    """Imports only the command that is asked for, and turns errors into one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"{__name__}.{name}"), name)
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
            return super().invoke(ctx)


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
    from ..runtime.network import Error, UnsupportedError  # slow enough for a Ctrl-C to land in
    from ..runtime.network.errors import HOW_TO_REPORT

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"Warning: {message}")
            yield
    except (click.exceptions.NoArgsIsHelpError, click.exceptions.Exit, click.Abort):
        raise
    except click.UsageError as error:  # it may quote a file's name
        raise click.UsageError(plain(error.format_message()), error.ctx) from None
    except (Error, StdoutError) as error:
        _fail(error, CHECK_FAILED if isinstance(error, UnsupportedError) else UNUSABLE)
    except MemoryError as error:
        _fail(f"there is not enough memory. {error}".strip(), UNUSABLE)
    except OSError as error:
        with suppress(StdoutError):  # the failure may be click's, in printing the help
            emit("")
        _fail(error, UNUSABLE)
    except click.ClickException:
        raise
    except Exception as error:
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
    """Inspect, run, profile, compare and check TFLite and ONNX models."""
    emit("")  # a closed stdout is refused before the work is done
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
