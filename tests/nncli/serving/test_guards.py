"""Test whom the server answers, its limits, its metrics, and how it starts and stops."""

import io
import re
import signal
import socket
import subprocess
import sys
import threading
from unittest.mock import Mock

import pytest
from PIL import Image
from starlette.datastructures import Headers

import nncli as library
from nncli._running.engines import WatchingEngine
from nncli._serving import connections
from nncli._serving.guard import Guard
from nncli._serving.loading import _usual_name
from support.commands import DIGITS_ONNX, SEVEN, refusal, write_model
from support.servers import Caller, answer_on, serving

KEYED = {"Authorization": "Bearer secret"}
SLOW = "(float[1] x) => (float[1] y) { y = acme.Wait(x) }"
# The operator tells that it has begun, and then waits for a line.
PLUGIN = """import nncli
nncli.register_operator("acme::Wait", lambda x: (print("running", flush=True), input(), x)[2])
"""


@pytest.fixture(scope="module")
def server():
    with serving(DIGITS_ONNX, key="secret", names=["Models.test"], max_body=10_000) as caller:
        yield caller


def test_every_route_but_health_needs_the_key(server):
    assert server.ask("/health") == {"status": "ok"}
    for header in ({}, *({"Authorization": x} for x in ("Bearer secre", "secret", "Bearer é"))):
        for path, body in (("/v1/models", None), ("/metrics", None), ("/predict", b"1")):
            assert "key" in server.refusal(path, body, header, 401)
    assert [model.id for model in server.openai.models.list()] == ["digits_float"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "models.test"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "other.test"}, 403),
        ({"Host": "localhost.other.test"}, 403),
        ({"Host": "other.test@localhost"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_foreign_host_or_origin_is_refused(server, headers, status):
    server.ask("/v1/models", None, KEYED | headers, status)


def test_a_public_server_answers_to_any_address_but_not_to_any_name():
    guard = Guard(None, "secret", [], is_public=True)
    assert guard.refusal("/health", Headers({"host": "192.0.2.1:8000"})) is None
    assert guard.refusal("/health", Headers({"host": "other.test"})).status == 403


def test_a_large_body_is_refused_before_it_has_come(server):
    announced = KEYED | {"Content-Length": "10001"}
    assert "--max-body" in server.refusal("/predict", b"", announced, 413)
    assert "--max-body" in server.refusal("/predict", iter([b"1 " * 3000] * 2), KEYED, 413)
    # A client that sends all before it reads must still get the answer.
    assert "--max-body" in server.refusal("/predict", bytes(2**24), KEYED, 413)
    server.refusal("/predict", b"1", KEYED | {"Content-Encoding": "gzip"}, 415)
    assert "no GET /predict" in server.refusal("/predict", None, KEYED, 405)
    server.refusal("/v1/images", None, KEYED, 404)


def test_a_bug_ends_only_its_request_and_logs_none_of_it(server, monkeypatch, capfd):
    with monkeypatch.context() as patch:
        patch.setattr(WatchingEngine, "run", lambda *_: {}["PRIVATE".lower()])
        assert "bug" in server.refusal("/predict", SEVEN.read_bytes(), KEYED, 500)
    log = capfd.readouterr().err
    assert "internal error (KeyError)" in log and "private" not in log
    server.ask("/predict", SEVEN.read_bytes(), KEYED)


def test_a_full_queue_refuses_and_a_client_that_leaves_stops_its_work(tmp_path):
    def wait(x):
        runs.append(x)
        assert may_go_on.wait(60)
        return x

    runs, may_go_on = [], threading.Event()
    library.register_operator("acme::Wait", wait)
    graph = "(float[1, 3, 2, 2] x) => (float[1, 3, 2, 2] y) { y = acme.Wait(x) }"
    frames = [Image.new("L", (2, 2), shade) for shade in range(20)]
    frames[0].save(film := io.BytesIO(), "TIFF", save_all=True, append_images=frames[1:])
    with serving(write_model(tmp_path, graph), max_requests=1) as server:
        leaving = server.send("/predict", film.getvalue())
        server.wait_for_active(1)
        assert "--max-requests" in server.refusal("/predict", film.getvalue(), status=429)
        leaving.close()
        server.ask("/health")
        may_go_on.set()
        server.wait_for_active(0)
        assert len(runs) <= 1
        assert len(server.ask("/predict", film.getvalue())["rows"]) == 20
        for status in (200, 429, 499):
            assert server.metric(f'nncli_requests_total{{route="/predict",status="{status}"}}') == 1


def test_sigterm_finishes_what_has_begun(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    command = [sys.executable, "-m", "nncli", "serve", f"slow={write_model(tmp_path, SLOW)}"]
    command += ["--port", "0", "--plugin", tmp_path / "plugin.py", "--key-file", tmp_path / "key"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            line = process.stderr.readline()
            port = re.fullmatch(r"Serving 'slow' on http://127\.0\.0\.1:(\d+)\n", line)[1]
            begun = Caller(int(port)).send("/predict", [7], KEYED)
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGTERM)
            assert process.communicate("\n", 60) == ("", "")
            assert answer_on(begun)["outputs"][0]["first"] == [7]
        finally:
            process.kill()
    assert process.returncode == 0


def test_it_does_not_start_unsafely_or_ambiguously(server, monkeypatch):
    monkeypatch.delenv("NNCLI_API_KEY", raising=False)
    serve = "serve", DIGITS_ONNX, "--port"
    assert "needs a key" in refusal(*serve, server.port, "--host", "0.0.0.0")
    assert "another program has that port" in refusal(*serve, server.port)
    assert "NAME=MODEL" in refusal(*serve, 0, DIGITS_ONNX)
    monkeypatch.setenv("NNCLI_API_KEY", " ")
    assert "must hold a key" in refusal(*serve, 0)


def test_a_connection_that_never_finishes_a_request_is_closed(server, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0)
    with socket.create_connection(("127.0.0.1", server.port), 60) as stalled:
        stalled.sendall(b"GET /health HTTP/1.1\r\nHo")
        assert stalled.recv(1) == b""


def test_the_oldest_idle_connections_make_room_and_busy_ones_stay(monkeypatch):
    def closed_at(now, *present):
        idle.sweep(present, now)
        return [one for one in present if one.transport.close.called]

    monkeypatch.setattr(connections, "_MOST_IDLE", 1)
    idle, busy = connections.IdleConnections(), Mock(cycle=Mock(response_complete=False))
    old, young = Mock(cycle=None), Mock(cycle=None)
    assert closed_at(0, busy, old) == closed_at(1, busy, old, young) == []
    assert closed_at(5, busy, old, young) == [old]
    young.cycle = Mock(response_complete=True)
    assert closed_at(100, busy, young) == []
    assert closed_at(200, busy, young) == [young]


def test_a_model_is_named_without_suffixes_or_words_that_say_nothing(tmp_path):
    (tmp_path / "v1.5" / "onnx").mkdir(parents=True)
    names = {
        "v1.5": "v1.5",
        "v1.5/onnx/model.onnx": "v1.5",
        "net.onnx.gz": "net",
        "bundle.task/hands.tflite": "hands",
        "bundle.zip/model.onnx": "bundle",
        "/model.onnx": "model",
    }
    assert {path: _usual_name(str(tmp_path / path)) for path in names} == names
