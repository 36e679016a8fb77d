"""Test `--workers` and `--scheduler` on real clusters, whose rows must be a local run's."""

import json
import logging
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import soundfile
from distributed import Client, KilledWorker, LocalCluster
from PIL import Image

import nncli as library
from nncli._cluster import Cluster
from nncli._cluster.ordered_map import OrderedMap
from support.commands import (
    DIGITS_ONNX,
    DIGITS_TFLITE,
    SEVEN,
    nncli,
    nncli_json,
    refusal,
    without_times,
    write_identity,
    write_model,
)
from support.speech_models import FRENCH, save_recording, save_whisper
from support.text_models import write_encoder, write_sentiment

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Start a cluster whose worker has another current folder, and so lacks the inputs."""
    quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **quiet) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(os.chdir, tmp_path_factory.mktemp("worker"))
        yield client


@pytest.fixture
def same_on_cluster(client):
    def check(*arguments, code=0):
        local = nncli(*arguments, "--format", "json", code=code)
        spread = nncli(
            *arguments, "--format", "json", "--scheduler", client.scheduler.address, code=code
        )
        document = without_times(json.loads(spread.stdout))
        assert document == without_times(json.loads(local.stdout))
        assert spread.stderr == local.stderr
        return document

    return check


def write_photos(folder, count):
    Path(folder).mkdir(parents=True)
    for at in range(count):
        Image.open(SEVEN).rotate(at * 30).save(f"{folder}/{at}.png")


def test_a_worker_that_is_killed_halfway_loses_no_row(tmp_path, monkeypatch):
    def double(x):
        if x[0] == 20 and not os.path.exists("killed"):
            Path("killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return 2 * x

    def survey(cluster, *details):
        """Note where the cluster listens, before it is closed."""
        for process in (me := psutil.Process(), *me.children(recursive=True)):
            sockets = process.net_connections() if process.status() != "zombie" else ()
            hosts.update(one.laddr.ip for one in sockets if one.status == "LISTEN")
        scheduler = cluster.client.cluster.scheduler
        facts.extend([scheduler.address[:16], scheduler.http_application.wildcard_router.rules])
        return close(cluster, *details)

    hosts, facts, close = set(), [], Cluster.__exit__
    monkeypatch.setattr(Cluster, "__exit__", survey)
    library.register_operator("acme::Double", double)
    Path("data").mkdir()
    for at in range(40):
        np.save(f"data/{at}.npy", np.float32([at]))
    model = write_model(tmp_path, "(float[1] x) => (float[1] y) { y = acme.Double(x) }")
    spread = nncli_json("run", model, "-i", "data", "--workers", 2)
    assert int(Path("killed").read_text()) != os.getpid()
    assert [row["outputs"][0]["values"] for row in spread["rows"]] == [[2 * x] for x in range(40)]
    assert without_times(spread) == without_times(nncli_json("run", model, "-i", "data"))
    assert (hosts, facts) == ({"127.0.0.1"}, ["tls://127.0.0.1:", []])


def test_photos_with_bad_files_and_frames_among_them(same_on_cluster):
    write_photos("data", 12)
    Path("data/5.png").write_bytes(SEVEN.read_bytes()[:60])
    Path("data/6.png").write_bytes(b"")
    Image.open(SEVEN).resize((300, 300)).save(
        "data/8.png", "BMP"
    )  # Only its start is read at once.
    frames = [Image.open(f"data/{at}.png") for at in range(3)]
    frames[0].save("data/7.tiff", save_all=True, append_images=frames[1:])
    rows = same_on_cluster("run", DIGITS_TFLITE, "-i", "data", code=2)["rows"]
    assert [at for at, row in enumerate(rows) if row["error"]] == [5, 6]
    assert (len(rows), rows[0]["answer"][0]["label"]) == (15, "seven")
    assert len(same_on_cluster("run", DIGITS_ONNX, "-i", "data/7.tiff", "--dump", "*")["rows"]) == 3


def test_each_worker_loads_the_model_once_and_forgets_it(client, same_on_cluster):
    def count_loads(dask_worker):
        from nncli._running import engines

        dask_worker.loads, load = [], engines.load_network
        engines.load_network = lambda *given: dask_worker.loads.append(1) or load(*given)

    def survey(dask_worker):
        return len(dask_worker.loads), [name for name in dask_worker.plugins if "nncli" in name]

    write_photos("data", 20)
    client.run(count_loads)
    same_on_cluster("run", DIGITS_ONNX, "-i", "data")
    assert list(client.run(survey).values()) == [(1, [])]


def test_the_lines_of_a_text_file(tmp_path, same_on_cluster):
    Path("lines.txt").write_text("".join(f"{'good ' * (at % 7)}film\n" for at in range(200)))
    model = write_encoder(tmp_path)
    assert len(same_on_cluster("run", model, "-i", "lines.txt", "-o", "r.jsonl")["rows"]) == 200
    same_on_cluster("run", model, "-i", "lines.txt", "-o", "vectors.npy")
    assert np.load("vectors.npy").shape == (200, 3)


def test_recordings_keep_their_state_from_window_to_window(tmp_path, client, same_on_cluster):
    Path("data").mkdir()
    for at in range(3):
        soundfile.write(f"data/{at}.wav", np.full(10, at / 4), 4, "FLOAT")
    graph = """(float[1, 4] x, float[1, 1] state) => (float[1, 1] y, float[1, 1] stateN) {
        own = ReduceSum(x) stateN = Add(own, state) y = Neg(stateN) }"""
    run = "run", write_model(tmp_path, graph), "--rate", 4, "--windows", "-i"
    rows = same_on_cluster(*run, "data")["rows"]
    assert [row["outputs"][0]["min"] for row in rows[3:6]] == [-1, -2, -2.5]
    assert "runs here" in nncli(*run, "data/1.wav", "--scheduler", client.scheduler.address).stderr


def test_whisper_is_sent_with_its_decoder(tmp_path, same_on_cluster):
    save_whisper(tmp_path / "whisper")
    Path("data").mkdir()
    save_recording(Path("data/a.wav"))
    save_recording(Path("data/b.wav"), (FRENCH, 1))
    rows = same_on_cluster("run", "whisper", "-i", "data")["rows"]
    assert [row["answer"]["language"] for row in rows] == ["fr", "fr"]


def test_gates_and_drawings(tmp_path, same_on_cluster):
    write_photos("data", 3)
    graph = """(float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { y = Neg(x) }"""
    run = "run", write_model(tmp_path, graph), "-i", "data"
    nncli(*run, "-o", "rows.jsonl", "--draw", "local")
    Image.new("RGB", (8, 8), "red").save("data/2.png")
    rows = same_on_cluster(*run, "--expect", "rows.jsonl", "--draw", "spread", code=1)["rows"]
    assert [row["checks"][0]["passed"] for row in rows] == [True, True, False]
    assert Path("spread/1.png").read_bytes() == Path("local/1.png").read_bytes()


def test_evaluate(tmp_path, same_on_cluster):
    write_photos("data/seven", 8)
    Path("data/seven/3.png").write_bytes(b"")
    report = same_on_cluster("evaluate", DIGITS_ONNX, DIGITS_TFLITE, "--data", "data", code=2)
    assert (report["items"], len(report["errors"])) == (7, 1)
    Path("texts.csv").write_text("text,label\ngood film,POSITIVE\nbad,NEGATIVE\nbad,POSITIVE\n")
    report = same_on_cluster("evaluate", write_sentiment(tmp_path), "--data", "texts.csv")
    assert report["models"][0]["top1"]["correct"] == 2


def test_few_items_are_in_flight_and_one_that_kills_workers_is_given_up(client):
    def squares(items):
        if 30 in items:
            raise KilledWorker("task", SimpleNamespace(address="nowhere"), 3)
        return [(x * x, bytes(2**20)) for x in items]

    def numbers():
        for number in range(300):
            taken.append(number)
            yield number

    taken, mapped = [], OrderedMap(client, lambda: squares, lambda item: (-item, b""))
    found = [(square, len(taken) - at) for at, (square, _) in enumerate(mapped(numbers()))]
    mapped.close()
    assert [square for square, _ in found] == [-x if x == 30 else x * x for x in range(300)]
    assert max(ahead for _, ahead in found) <= 8 * 16  # Eight batches have 16 MiB of results each.


def test_an_item_that_only_waited_on_dying_workers_is_not_given_up(client):
    def squares(items):
        if not os.path.exists("blamed"):
            Path("blamed").touch()
            raise KilledWorker("task", SimpleNamespace(address="nowhere"), 3)
        return [x * x for x in items]

    mapped = OrderedMap(client, lambda: squares, lambda item: None)
    assert list(mapped([3])) == [9]
    mapped.close()


def test_a_client_that_goes_without_a_word_leaves_nothing_behind(client):
    def plugins():
        on_workers = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
        on_scheduler = client.cluster.scheduler.plugins, client.cluster.scheduler.worker_plugins
        return [x for names in (*on_workers, *on_scheduler) for x in names if "nncli" in x]

    with Client(client.scheduler.address, set_as_default=False) as other:
        assert list(OrderedMap(other, lambda: list, str)([1])) == [1]
        name, deadline = plugins()[0], time.monotonic() + 60
    while name in plugins():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_refusals(tmp_path):
    write_photos("data", 2)
    run = "run", write_identity(tmp_path, "uint8[1, 8, 8, 3]"), "-i", "data"
    assert "either" in refusal(*run, "--workers", 2, "--scheduler", "tcp://127.0.0.1:1")
    assert "--max-ms" in refusal(*run, "--workers", 2, "--max-ms", 5)
    assert "cannot reach the scheduler" in refusal(*run, "--scheduler", "nonsense://127.0.0.1:1")
