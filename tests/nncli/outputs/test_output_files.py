"""An output appears whole or not at all, and a failure to deliver it is one message."""

import json
import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nncli.runtime.execution.loaded_network import LoadedNetwork
from support.commands import DIGITS_TFLITE, SEVEN, nncli, refusal, write_identity, write_model

# Each way to write a file: the arguments before its name, and its suffix.
WRITERS = [
    *[("run model.onnx -o", end) for end in (".npz", ".json", ".npy", ".txt", ".csv", ".bin")],
    *[("run model.onnx -i photos -o", end) for end in (".csv", ".jsonl")],
    *[("run model.onnx -i photos/7.png --draw", end) for end in (".png", ".jpg")],
    ("inspect model.onnx --graph", ".dot"),
    ("profile model.onnx --runs 1 --html", ".html"),
    ("profile model.onnx --runs 1 --trace", ".json"),
]
every_writer = pytest.mark.parametrize(("command", "suffix"), WRITERS)
needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_identity(tmp_path, "float[1, 1, 16, 16]")
    os.mkdir("photos")
    os.mkdir("out")
    shutil.copy(SEVEN, "photos/7.png")


@pytest.fixture
def no_runs(monkeypatch):
    monkeypatch.setattr(LoadedNetwork, "run", lambda *_, **__: pytest.fail("it ran"))


@contextmanager
def room_for(size):
    """As on a full disk, a write is cut short, and the next one fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def process(*arguments, **streams):
    command = [sys.executable, "-m", "nncli", *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    return subprocess.run(command, text=True, env=environment, **streams)


@every_writer
def test_a_full_disk_keeps_the_old_file(command, suffix):
    path = Path(f"out/old{suffix}")
    nncli(*command.split(), path)
    old = path.read_bytes()
    with room_for(len(old) * 3 // 4):
        message = refusal(*command.split(), path)
    assert message == f"cannot write '{path}': File too large\n"
    assert (path.read_bytes(), os.listdir("out")) == (old, [path.name])


@every_writer
def test_a_bad_path_is_refused_before_the_run(command, suffix, no_runs):
    os.mkdir(f"folder{suffix}")
    os.symlink(f"loop{suffix}", f"loop{suffix}")
    os.symlink("gone/x", f"link{suffix}")
    for name, cause in {
        "absent/x": "no folder 'absent'",
        "link": "gone'",
        "folder": "is a folder",
        "loop": "symbolic links",
        "x" * 300: "too long",
    }.items():
        assert cause in refusal(*command.split(), name + suffix)


@pytest.mark.parametrize(
    "more",
    [["y=absent/y.npy"], ["z=absent/z.npy", "--dump", "*"], ["y=absent/a=b.npy", "--dump", "*"]],
)
def test_so_is_that_of_a_named_tensor(more, no_runs, monkeypatch):
    monkeypatch.setattr("nncli._running.engines.WatchingEngine.run", LoadedNetwork.run)
    assert "no folder 'absent'" in refusal("run", "model.onnx", "-o", *more)


def test_so_is_a_file_without_room_for_every_output(tmp_path, no_runs):
    write_model(tmp_path, "(float[1] x) => (float[1] a, float[1] b) {a = Neg(x) b = Abs(x)}")
    assert "can hold one tensor" in refusal("run", "model.onnx", "-o", "y.npy")


def test_what_is_read_only_is_refused(monkeypatch, no_runs):
    Path("out/old.npy").write_text("old")
    with monkeypatch.context() as patch:  # root may write anything
        patch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
        assert "it is read-only" in refusal("run", "model.onnx", "-o", "out/old.npy")
    os.chmod("out", 0o555)
    if not os.access("out", os.W_OK):
        assert "Permission denied" in refusal("run", "model.onnx", "-o", "out/new.npy")


def test_ctrl_c_keeps_the_old_file(monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    Path("out/old.npy").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    result = nncli("run", "model.onnx", "-i", SEVEN, "-o", "out/old.npy", code=130)
    assert result.stderr.splitlines()[1:] == ["Interrupted."]
    assert (Path("out/old.npy").read_text(), os.listdir("out")) == ("old", ["old.npy"])


def test_a_link_and_the_permissions_stay():
    Path("out/private").touch(0o600)
    os.symlink("out/private", "link.png")
    nncli("run", "model.onnx", "-i", SEVEN, "--draw", "link.png")
    assert os.path.islink("link.png")
    assert os.stat("out/private").st_mode & 0o777 == 0o600
    with Image.open("out/private") as drawn:
        assert drawn.format == "PNG"


def test_a_named_pipe_is_written_and_stays():
    os.mkfifo("pipe.npy")
    with open(os.open("pipe.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        nncli("run", "model.onnx", "-o", "pipe.npy", "-o", "file.npy")
        assert reader.read() == Path("file.npy").read_bytes()
    assert Path("pipe.npy").is_fifo()


def test_a_file_on_stdout_is_alone_there():
    done = process("run", "model.onnx", "-o", "/dev/stdout", "--max-ms", 1e4)
    assert np.shape(json.loads(done.stdout)["y"]) == (1, 1, 16, 16)
    assert "Passed: the median" in done.stderr
    Path("log").write_text("before\n")
    with open("log", "a") as log:
        process("inspect", "model.onnx", "--graph", "/dev/stdout", stdout=log)
    assert Path("log").read_text().startswith("before\ndigraph")
    assert Path("log").read_text().endswith("}\n")


@needs_dev_full
def test_a_full_device_is_one_message():
    assert "'/dev/full': No space left" in refusal("run", "model.onnx", "-o", "/dev/full")
    with open("/dev/full", "w") as full:
        for arguments in (["inspect", DIGITS_TFLITE], ["--help"]):
            done = process(*arguments, stdout=full)
            assert (done.returncode, done.stderr.count("\n")) == (2, 1)
            assert "No space left" in done.stderr
        done = process("run", DIGITS_TFLITE, stderr=full)
        assert (done.returncode, "scores" in done.stdout) == (0, True)


def test_a_closed_pipe_is_one_message():
    reader, writer = os.pipe()
    os.close(reader)
    done = process("inspect", DIGITS_TFLITE, "--format", "json", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (2, "Error: cannot write to stdout: Broken pipe\n")


def test_ctrl_c_during_start_up_is_one_message():
    script = """if True:
        import signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt(event, arguments):
            if event == "import" and arguments[0] == "numpy":
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(interrupt)
        from nncli.cli import main
        main(["backends"])
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")


def test_a_report_that_is_cut_short_is_an_error():
    command = [sys.executable, "-Bu", "-m", "nncli", "inspect", DIGITS_TFLITE, "--format", "json"]
    with open("report.json", "w") as file, room_for(100):
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "Error: cannot write to stdout: File too large\n")
