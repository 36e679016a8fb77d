"""Time `nncli run` on a file of sentences, against a script on ONNX Runtime that sorts them.

Each side is a whole process, which reads the file, embeds every line and saves the vectors. The
sentences are seeded, and have 3 to 60 words. The model must take BERT's three inputs.
"""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import click

MINILM = "hf://Xenova/all-MiniLM-L6-v2"
PREPARE = """
import random, sys
from pathlib import Path
from tokenizers import Tokenizer
from nncli._model_folder import ModelFolder

folder, draw = ModelFolder(sys.argv[1]), random.Random(0)
Path("model.onnx").symlink_to(folder.model)
Path("tokenizer.json").write_bytes(folder.read("tokenizer.json"))
Path("config.json").write_bytes(folder.read("config.json"))
words = sorted(word for word in Tokenizer.from_file("tokenizer.json").get_vocab() if word.isalpha())
lengths = (min(60, 3 + int(draw.gammavariate(2, 9))) for _ in range(int(sys.argv[2])))
Path("texts.txt").write_text("".join(" ".join(draw.choices(words, k=n)) + "\\n" for n in lengths))
"""
PEER = """
import sys, numpy as np, onnxruntime, tokenizers

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[1])
session = onnxruntime.InferenceSession("model.onnx", options)
tokenizer = tokenizers.Tokenizer.from_file("tokenizer.json")
tokenizer.no_padding()
tokenizer.enable_truncation(512)
texts = [one.ids for one in tokenizer.encode_batch(open("texts.txt").read().splitlines())]
order, vectors = sorted(range(len(texts)), key=lambda at: len(texts[at])), {}
for start in range(0, len(texts), 32):
    batch = order[start : start + 32]
    ids, mask = np.zeros((2, len(batch), len(texts[batch[-1]])), np.int64)
    for row, at in enumerate(batch):
        ids[row, : len(texts[at])], mask[row, : len(texts[at])] = texts[at], 1
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    tokens = session.run(None, feeds)[0] * np.float32(mask[..., None])
    vectors.update(zip(batch, tokens.sum(1) / np.float32(mask.sum(1, keepdims=True))))
np.save("peer.npy", [vectors[at] for at in range(len(texts))])
"""


def measure(arguments: list[str], folder: str) -> tuple[float, float]:
    """Return a process's seconds, and its peak memory in MiB."""
    start, quiet = perf_counter(), subprocess.DEVNULL
    child = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise click.ClickException(f"{arguments[:3]} failed")
    return perf_counter() - start, usage.ru_maxrss / 1024


@click.command(help=__doc__)
@click.argument("model", default=MINILM)
@click.option("--sentences", default=5000, show_default=True)
@click.option("--threads", default=1, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def main(model: str, sentences: int, threads: int, rounds: int) -> None:
    ours = ["-m", "nncli", "run", ".", "-i", "texts.txt", "-o", "ours.npy", f"--threads={threads}"]
    sides = {"nncli": ours, "ONNX Runtime": ["-c", PEER, str(threads)]}
    with TemporaryDirectory() as folder:
        location = os.path.abspath(model) if os.path.exists(model) else model
        measure(["-c", PREPARE, location, str(sentences)], folder)
        runs = [[measure(side, folder) for side in sides.values()] for _ in range(rounds)]
        # It is imported late, since a child's peak memory starts at its parent's size.
        import numpy as np

        error = np.abs(np.load(Path(folder, "ours.npy")) - np.load(Path(folder, "peer.npy"))).max()
    for name, figures in zip(sides, zip(*runs, strict=True), strict=True):
        seconds, peaks = zip(*figures, strict=True)
        print(f"{name:<13} {median(seconds):6.1f} s {max(peaks):5.0f} MiB")
    speedup = median(theirs[0] / own[0] for own, theirs in runs)
    print(f"nncli is {speedup:.2f} times as fast. The vectors differ by at most {error:.1e}.")


if __name__ == "__main__":
    main()
