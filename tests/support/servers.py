"""Run a real server on the loopback address, on a thread of this process, and call it."""

import json
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from threading import Thread

import openai

from nncli._api import options_for
from nncli._card import Flags
from nncli._serving.limits import DECODED_BYTES, RequestLimits
from nncli._serving.loading import ModelLoader
from nncli._serving.server import Listener, Server
from nncli.cli.options import CardOptions
from nncli.runtime.network.limits import Limits


class Caller:
    def __init__(self, port, key=None):
        self.port = port
        url = f"http://127.0.0.1:{port}/v1"
        self.openai = openai.OpenAI(base_url=url, api_key=key or "none", max_retries=0, timeout=60)

    def send(self, path, body=None, headers=None):
        """Send a request, and return the connection without waiting for the answer."""
        headers = dict(headers or {})
        if isinstance(body, dict | list):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection

    def ask(self, path, body=None, headers=None, status=200):
        return answer_on(self.send(path, body, headers), status)

    def refusal(self, path, body=None, headers=None, status=400):
        return self.ask(path, body, headers, status)["error"]["message"]

    def metric(self, name):
        lines = (line.rpartition(" ") for line in self.ask("/metrics").splitlines())
        return next((float(value) for key, _, value in lines if key == name), 0)

    def wait_for_active(self, count):
        deadline = time.monotonic() + 60
        while self.metric("nncli_active_requests") != count:
            assert time.monotonic() < deadline
            time.sleep(0.02)


def answer_on(connection, status=200):
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    assert response.status == status, text
    return json.loads(text) if response.getheader("content-type") == "application/json" else text


def form(*fields):
    """Return a multipart body and its headers. A field is (name, text) or (name, file, bytes)."""
    body = b""
    for name, *file, value in fields:
        details = f'name="{name}"' + "".join(f'; filename="{one}"' for one in file)
        body += f"--EDGE\r\nContent-Disposition: form-data; {details}\r\n\r\n".encode()
        body += (value if file else value.encode()) + b"\r\n"
    return body + b"--EDGE--\r\n", {"Content-Type": "multipart/form-data; boundary=EDGE"}


@contextmanager
def serving(*models, key=None, names=(), **limits):
    listener = Listener("127.0.0.1", 0, key, names)
    catalog = ModelLoader(options_for(1), CardOptions(Flags(), None, None).card, cache="").catalog(
        list(map(str, models))
    )
    server = Server(listener, catalog, RequestLimits(**limits), Limits(tensor_bytes=DECODED_BYTES))
    caller, thread = (
        Caller(listener.socket.getsockname()[1], key),
        Thread(target=server.serve_until_stopped),
    )
    thread.start()
    try:
        yield caller
    finally:
        caller.openai.close()
        server.should_exit = True
        thread.join()
