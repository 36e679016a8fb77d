"""`nncli generate`: streams a language model's answer, holds a chat, or answers many prompts."""

import sys
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import click

from .._generation.conversation import Conversation
from .._generation.generator import Generator
from .._generation.prompts import prompts_in
from .._generation.text import TextCodec
from .._model_folder import ModelFolder
from .._writing.terminal import emit, note, without_controls
from .._writing.text import Document, counted, json_line, print_json
from ..runtime.generation.decoding import Decoding
from ..runtime.network import InputError
from .exits import UNUSABLE
from .options import (
    FILE,
    Loader,
    cache_option,
    format_option,
    loader_options,
    model_argument,
    variant_option,
)

_USUAL_MAX_TOKENS = 1024
_ENDINGS = {
    "max_tokens": " The answer was cut off; --max-tokens allows more.",
    "context_length": " The answer was cut off, since the model's context is full.",
}


@click.command()
@model_argument
@click.argument("prompt", required=False)
@click.option(
    "--input",
    "-i",
    "prompts",
    type=FILE,
    help="Answer many prompts together: a .txt or .jsonl file, with one on each line. Each answer "
    "is printed as a line of JSON.",
)
@click.option("--chat", is_flag=True, help="Go on, and answer each line of stdin.")
@click.option("--system", metavar="TEXT", help="The system message.")
@click.option(
    "--raw", is_flag=True, help="Continue the prompt as it is, without the chat template."
)
@click.option(
    "--max-tokens",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"The longest answer; by default the model's own limit, or {_USUAL_MAX_TOKENS}.",
)
@click.option("--min-tokens", type=int, metavar="N", help="The shortest answer.")
@click.option(
    "--stop",
    "stop_strings",
    multiple=True,
    metavar="TEXT",
    help="End the answer before this text. Repeatable.",
)
@click.option(
    "--first-token",
    metavar="TOKEN",
    help="Begin the answer with this token, such as a translation's language.",
)
@click.option(
    "--temperature",
    type=float,
    metavar="T",
    help="Draw tokens at random; 1 is the model's own odds, and 0 takes the likeliest.",
)
@click.option(
    "--top-p",
    type=float,
    metavar="P",
    help="Draw from the likeliest tokens that add up to this share.",
)
@click.option("--top-k", type=int, metavar="K", help="Draw from so many of the likeliest tokens.")
@click.option("--seed", type=int, metavar="N", help="Makes the draws repeatable.")
@click.option(
    "--num-beams", type=int, metavar="N", help="Search with so many beams; 1 turns that off."
)
@click.option(
    "--repetition-penalty",
    type=float,
    metavar="R",
    help="Above 1, this makes the tokens so far less likely to come again.",
)
@variant_option
@loader_options
@cache_option
@format_option
def generate(
    model: str,
    prompt: str | None,
    prompts: Path | None,
    chat: bool,
    system: str | None,
    raw: bool,
    stop_strings: tuple[str, ...],
    first_token: str | None,
    variant: str | None,
    loader: Loader,
    cache: str | None,
    form: str,
    **flags: Any,
) -> None:
    """Stream a language model's answer to PROMPT, or to stdin.

    MODEL is a decoder-only model, or an encoder-decoder such as T5, with its tokenizer.json: a
    folder, a file, or the hf:// address of either. If it has a chat template, the prompt is the
    user's message in that. Tokens are chosen as its files say, except where a flag is given.
    """
    needs_template = chat or system is not None
    if raw and needs_template:
        raise click.UsageError("--chat and --system need the template that --raw leaves out")
    if loader.signature is not None:
        raise click.UsageError("generate finds its own signatures; leave --signature out")
    if prompts and (prompt is not None or chat):
        raise click.UsageError("--input cannot go with a PROMPT or --chat")
    if prompt is None and not (chat or prompts) and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("give a PROMPT, pipe one in, or use --input or --chat")
    if "" in stop_strings:
        raise click.UsageError("--stop needs a text that is not empty")
    options = {name: value for name, value in flags.items() if value is not None}
    Decoding(**options)  # This refuses a bad value before the model is loaded.
    folder = ModelFolder(model, variant=variant)
    loader.run_plugins()
    generator = Generator(folder, loader.options, cache)
    text = TextCodec(folder, generator.context_length)
    if needs_template and not text.has_template:
        raise InputError("--chat and --system need a chat template, and this model has none")
    # An encoder-decoder's answer is limited by its decoder's short context.
    if not generator.is_encoder_decoder:
        options.setdefault("max_tokens", generator.max_tokens or _USUAL_MAX_TOKENS)
    if first_token is not None:
        options["first_token"] = text.token_named(first_token)
    messages = [] if system is None else [{"role": "system", "content": system}]
    is_chat = text.has_template and not raw
    conversation = Conversation(
        generator, text, messages if is_chat else None, stop_strings, **options
    )
    if prompts:
        _print_rows(conversation.answer_each(prompts_in(prompts)))
        return
    for turn in _turns(prompt, chat):
        if form == "json":
            answer = {"model": model, **conversation.answer(turn, lambda _: None)}
            emit(json_line(answer)) if chat else print_json(answer)
        else:
            answer = conversation.answer(turn, lambda piece: emit(without_controls(piece)))
            emit("\n")
        note(_summary(answer))


def _print_rows(rows: Iterator[Document]) -> None:
    start, answers, tokens, errors, cut = perf_counter(), 0, 0, 0, 0
    for row in rows:
        emit(json_line(row))
        if "stopped_by" in row:
            answers, tokens = answers + 1, tokens + len(row["tokens"])
            cut += row["stopped_by"] in _ENDINGS
        else:
            errors += 1
            note(f"Error: line {row['line']}: {row['error']}")
    rate, written = tokens / (perf_counter() - start), counted(tokens, "token")
    note(f"Answered {counted(answers, 'prompt')} with {written}, at {rate:,.1f} a second.")
    if cut:
        note(f"A limit cut off {counted(cut, 'answer')}; each row's stopped_by says which.")
    if errors:
        sys.exit(UNUSABLE)


def _turns(prompt: str | None, chat: bool) -> Iterator[str]:
    if prompt is not None:
        yield prompt
    if prompt is not None and not chat:
        return
    stdin = click.open_file("-", encoding="utf-8-sig", errors="surrogateescape")
    if not chat:
        yield stdin.read().removesuffix("\n")
    while chat:
        if stdin.isatty():
            click.echo("> ", nl=False, err=True)
        if not (line := stdin.readline()):
            return
        if line.strip():
            yield line.strip()


def _summary(answer: Document) -> str:
    read, written = answer["prompt_tokens"] - answer["cached_tokens"], len(answer["tokens"])
    reading, writing = answer["prompt_tokens_per_second"], answer["tokens_per_second"]
    if reading is None:
        speeds = f"Wrote {counted(written, 'token')} at {writing:,.1f} tokens a second"
    else:
        speeds = f"Read {counted(read, 'token')} at {reading:,.0f} tokens a second, and wrote "
        speeds += f"{written}" + (f" at {writing:,.1f}" if writing else "")
    return f"{speeds}.{_ENDINGS.get(answer['stopped_by'], '')}"
