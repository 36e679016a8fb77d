"""`nncli generate`: streams a language model's answer to a prompt, or holds a chat."""

import sys
from collections.abc import Iterator

import click

from .._generation.conversation import Conversation
from .._generation.generator import Generator
from .._generation.text import TextCodec
from .._model_folder import ModelFolder
from .._writing.terminal import emit, note, without_controls
from .._writing.text import Document, counted, json_line, print_json
from ..runtime.generation.sampling import Sampler
from ..runtime.network import InputError
from .options import Loader, cache_option, format_option, loader_options, model_argument

_ENDINGS = {
    "max_tokens": " The answer was cut off; --max-tokens allows more.",
    "context_length": " The answer was cut off, since the model's context is full.",
}


@click.command()
@model_argument
@click.argument("prompt", required=False)
@click.option("--chat", is_flag=True, help="Go on, and answer each line of stdin.")
@click.option("--system", metavar="TEXT", help="The system message.")
@click.option(
    "--raw", is_flag=True, help="Continue the prompt as it is, without the chat template."
)
@click.option(
    "--max-tokens",
    type=click.IntRange(min=1),
    default=1024,
    show_default=True,
    metavar="N",
    help="The longest answer.",
)
@click.option(
    "--temperature",
    type=float,
    metavar="T",
    help="Draw tokens at random; 1 is the model's own odds. By default the likeliest is taken.",
)
@click.option(
    "--top-p",
    type=float,
    metavar="P",
    help="Draw from the likeliest tokens that add up to this share.",
)
@click.option("--top-k", type=int, metavar="K", help="Draw from so many of the likeliest tokens.")
@click.option("--seed", type=int, metavar="N", help="Makes the draws repeatable.")
@loader_options
@cache_option
@format_option
def generate(
    model: str,
    prompt: str | None,
    chat: bool,
    system: str | None,
    raw: bool,
    max_tokens: int,
    temperature: float | None,
    top_p: float | None,
    top_k: int | None,
    seed: int | None,
    loader: Loader,
    cache: str | None,
    form: str,
) -> None:
    """Stream a language model's answer to PROMPT, or to stdin.

    MODEL is a decoder-only model with its tokenizer.json: a folder, a file, or the hf://
    address of either. If it has a chat template, the prompt is the user's message in that.
    """
    needs_template = chat or system is not None
    if raw and needs_template:
        raise click.UsageError("--chat and --system need the template that --raw leaves out")
    if loader.signature is not None:
        raise click.UsageError("generate finds its own signatures; leave --signature out")
    if prompt is None and not chat and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("give a PROMPT, pipe one in, or use --chat")
    sampler, folder = Sampler(temperature, top_p, top_k, seed), ModelFolder(model)
    loader.run_plugins()
    generator = Generator(folder, loader.options, cache)
    text = TextCodec(folder, generator.context_length)
    if needs_template and not text.has_template:
        raise InputError("--chat and --system need a chat template, and this model has none")
    messages = [] if system is None else [{"role": "system", "content": system}]
    conversation = Conversation(
        generator, text, sampler, max_tokens, messages if text.has_template and not raw else None
    )
    for turn in _turns(prompt, chat):
        if form == "json":
            answer = {"model": model, **conversation.answer(turn, lambda _: None)}
            emit(json_line(answer)) if chat else print_json(answer)
        else:
            answer = conversation.answer(turn, lambda piece: emit(without_controls(piece)))
            emit("\n")
        note(_summary(answer))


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
    read, rate = answer["prompt_tokens"] - answer["cached_tokens"], answer["tokens_per_second"]
    reading = f"{counted(read, 'token')} at {answer['prompt_tokens_per_second']:,.0f}"
    writing = f"{len(answer['tokens'])}" + (f" at {rate:,.1f}" if rate else "")
    ending = _ENDINGS.get(answer["stopped_by"], "")
    return f"Read {reading} tokens a second, and wrote {writing}.{ending}"
