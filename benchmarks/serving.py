"""Measure what `nncli serve` adds to the models that it calls, in time and in memory.

Each command starts its own server, on the loopback address.
"""

import json
import re
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from time import perf_counter

import click

import nncli
from nncli._generation.text import TextCodec
from nncli._model_folder import ModelFolder

EXISTING = click.Path(exists=True, path_type=Path)
TOPICS = "rivers", "bread", "chess", "volcanoes", "trains", "bees", "glass", "maps"
threads_option = click.option("--threads", default=1, show_default=True)


@contextmanager
def server(*arguments: object) -> Iterator[int]:
    """Start a server, and yield its port."""
    command = [sys.executable, "-m", "nncli", "serve", "--port=0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            line = process.stderr.readline()
            if not (found := re.match(r"Serving .*:(\d+)$", line)):
                raise click.ClickException(line)
            yield int(found[1])
        finally:
            process.terminate()
            sys.stderr.write(process.communicate()[1])


def ask(connection: HTTPConnection, path: str, body: bytes | None = None) -> tuple[int, bytes]:
    connection.request("GET" if body is None else "POST", path, body)
    response = connection.getresponse()
    return response.status, response.read()


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("model")
@click.argument("file", type=EXISTING)
@threads_option
@click.option("--requests", default=1000, show_default=True)
def predict(model: str, file: Path, threads: int, requests: int) -> None:
    """Set a request to /predict against a call of the pipeline on the same file, in alternation."""
    pipeline, body = nncli.pipeline(model, threads=threads), file.read_bytes()
    direct, served = [], []
    with server(model, f"--threads={threads}") as port:
        connection = HTTPConnection("127.0.0.1", port)
        for _ in range(requests):
            start = perf_counter()
            pipeline(file)
            middle = perf_counter()
            assert ask(connection, "/predict", body)[0] == 200
            direct.append(middle - start)
            served.append(perf_counter() - middle)
    ours, whole = median(direct) * 1e3, median(served) * 1e3
    print(f"pipeline {ours:.2f} ms, /predict {whole:.2f} ms: it adds {whole - ours:.2f} ms")


@main.command()
@click.argument("model")
@threads_option
@click.option("--tokens", default=128, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def chat(model: str, threads: int, tokens: int, rounds: int) -> None:
    """Set eight streaming `openai` clients against `generate_many` on the same chats."""
    from openai import OpenAI

    generator, codec = (
        nncli.load_generator(model, threads=threads),
        TextCodec(ModelFolder(model), None),
    )
    direct, served = [], []
    with server(f"chat={model}", f"--threads={threads}") as port, ThreadPoolExecutor(8) as pool:
        client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")

        def count_tokens(question: str) -> int:
            *_, last = client.chat.completions.create(
                model="chat",
                messages=[{"role": "user", "content": question}],
                max_tokens=tokens,
                temperature=0,
                stream=True,
                stream_options={"include_usage": True},
            )
            return last.usage.completion_tokens if last.usage else 0

        for number in range(rounds + 1):  # The first round warms both up.
            questions = [f"{number}. Write a long essay about {topic}." for topic in TOPICS]
            prompts = [codec.encode_chat([{"role": "user", "content": x}]) for x in questions]
            start = perf_counter()
            answers = generator.generate_many(prompts, max_tokens=tokens, temperature=0)
            middle = perf_counter()
            count = sum(pool.map(count_tokens, questions))
            served.append(count / (perf_counter() - middle))
            direct.append(sum(map(len, answers)) / (middle - start))
    ours, whole = median(direct[1:]), median(served[1:])
    print(f"tokens a second: generate_many {ours:.0f}, clients {whole:.0f}, or {whole / ours:.0%}")


@main.command()
@click.argument("classifier")
@click.argument("photo", type=EXISTING)
@click.argument("embedder")
@click.argument("language_model")
@click.option("--requests", default=20_000, show_default=True)
def soak(classifier: str, photo: Path, embedder: str, language_model: str, requests: int) -> None:
    """Print the memory over four clients' requests, a tenth of them malformed or abandoned."""
    picture = photo.read_bytes()

    def valid(number: int) -> tuple[str, bytes]:
        text = f"number {number} " + "and more " * (number % 11)
        talk = {"messages": [{"role": "user", "content": text}], "stream": bool(number % 2)}
        path, document = [
            ("/predict?model=photos", None),
            ("/v1/embeddings", {"model": "vectors", "input": text}),
            ("/v1/chat/completions", {"model": "chat", "max_tokens": 4, **talk}),
        ][number % 3]
        return path, picture if document is None else json.dumps(document).encode()

    def send(port: int, numbers: range) -> Counter[object]:
        connection, statuses = HTTPConnection("127.0.0.1", port), Counter[object]()
        for number in numbers:
            path, body = valid(number)
            if number % 20 == 0:
                cut = number // 20 % len(body)
                damaged = body[:cut] + b"\xff" + body[cut + 1 :] if number % 40 else body[:cut]
                statuses[ask(connection, path, damaged)[0]] += 1
            elif number % 10 == 0:
                # It leaves within its body, at its end, or once the answer has begun.
                stage = number // 60 % 3
                head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
                with socket.create_connection(("127.0.0.1", port)) as leaving:
                    leaving.sendall(f"{head}\r\n\r\n".encode() + (body if stage else body[:9]))
                    if stage == 2:
                        leaving.recv(1)
                statuses["abandoned"] += 1
            else:
                statuses[ask(connection, path, body)[0]] += 1
        return statuses

    models = f"photos={classifier}", f"vectors={embedder}", f"chat={language_model}"
    statuses, step = Counter[object](), requests // 10
    with server(*models, "--threads=1") as port, ThreadPoolExecutor(4) as pool:
        for start in range(0, requests, step):
            shares = [
                range(start + at * step // 4, start + (at + 1) * step // 4) for at in range(4)
            ]
            statuses += sum(pool.map(send, [port] * 4, shares), Counter())
            metrics = ask(HTTPConnection("127.0.0.1", port), "/metrics")[1].decode()
            resident = float(re.findall("^process_resident_memory_bytes (.*)", metrics, re.M)[0])
            print(f"{start + step:6} requests: {resident / 2**20:.1f} MiB")
    print(f"The clients saw {dict(statuses)}. The server counted:")
    print(*re.findall("^nncli_requests_total.*", metrics, re.M), sep="\n")


if __name__ == "__main__":
    main()
