"""Count requests and tokens, for Prometheus. No label holds anything that a client has chosen."""

from collections.abc import Collection
from time import perf_counter

import prometheus_client as prometheus
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .replies import CLIENT_LEFT

_SECONDS = 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "nncli_requests", "Finished requests.", ["route", "status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "nncli_request_seconds",
            "The time from a request's start to its answer's end.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.active = prometheus.Gauge(
            "nncli_active_requests", "Requests that are running or waiting.", registry=registry
        )
        self.tokens = prometheus.Counter(
            "nncli_tokens", "Tokens read and generated.", ["model", "kind"], registry=registry
        )

    async def page(self, request: Request) -> Response:
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    def counting(self, app: ASGIApp, routes: Collection[str]) -> ASGIApp:
        """Wrap an application, so that each of its requests is counted and timed."""

        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            start, status = perf_counter(), CLIENT_LEFT

            async def watched(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            await app(scope, receive, watched)
            route = scope["path"] if scope["path"] in routes else "other"
            self.requests.labels(route, status).inc()
            self.seconds.labels(route).observe(perf_counter() - start)

        return counted
