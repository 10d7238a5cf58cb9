"""Fake pods instrumented with the real metrics libraries. Each is a context manager that yields a registry and a
function that serves one request of a given kind."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from unittest import mock

import grpc
from fastapi import FastAPI, Response
from fastapi.testclient import TestClient
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.view import DropAggregation, View
from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_fastapi_instrumentator import Instrumentator
from py_grpc_prometheus.prometheus_server_interceptor import PromServerInterceptor

LATENCY_SECONDS = 0.012
STATUS_BY_KIND = {"ok": 200, "mistake": 404, "fault": 503, "probe": 200}


@contextmanager
def instrument_prometheus_client(status_label, **extra_labels):
    registry = CollectorRegistry()
    requests = Counter("http_requests", "", [status_label, "path", *extra_labels], registry=registry)
    duration = Histogram("http_request_duration_seconds", "", ["path", *extra_labels], registry=registry)

    def record_request(kind):
        labels = {"path": "/healthz" if kind == "probe" else "/orders", **extra_labels}
        requests.labels(**labels, **{status_label: STATUS_BY_KIND[kind]}).inc()
        duration.labels(**labels).observe(0 if kind == "probe" else LATENCY_SECONDS)

    yield registry, record_request


def _create_app():
    app = FastAPI()

    @app.get("/healthz")
    def get_health():
        return "ok"

    @app.get("/orders/{status}")
    def get_orders(status: int):
        time.sleep(LATENCY_SECONDS)
        return Response(status_code=status)

    return app


@contextmanager
def _serve_app(app, registry):
    with TestClient(app) as client:
        yield registry, lambda kind: client.get("/healthz" if kind == "probe" else f"/orders/{STATUS_BY_KIND[kind]}")


def instrument_fastapi():
    app, registry = _create_app(), CollectorRegistry()
    Instrumentator(registry=registry).instrument(app)
    return _serve_app(app, registry)


def instrument_opentelemetry(dropped_instrument):
    """Return a fake pod that exports the OpenTelemetry HTTP metrics except `dropped_instrument`.

    The opt-in to a naming convention is process-wide, so both conventions are enabled and one instrument is dropped.
    """
    app, registry = _create_app(), CollectorRegistry()
    provider = MeterProvider(
        [PrometheusMetricReader(registry=registry)],
        views=[View(instrument_name=dropped_instrument, aggregation=DropAggregation())],
        shutdown_on_exit=False,
    )
    with mock.patch.dict(os.environ, OTEL_SEMCONV_STABILITY_OPT_IN="http/dup"):
        FastAPIInstrumentor.instrument_app(app, meter_provider=provider)
    return _serve_app(app, registry)


@contextmanager
def instrument_grpc():
    codes = {b"mistake": grpc.StatusCode.NOT_FOUND, b"fault": grpc.StatusCode.DEADLINE_EXCEEDED}

    def handle_call(kind, context):
        time.sleep(0 if kind == b"probe" else LATENCY_SECONDS)
        context.set_code(codes.get(kind, grpc.StatusCode.OK))
        return b""

    registry = CollectorRegistry()
    handlers = [
        grpc.method_handlers_generic_handler(service, {"Call": grpc.unary_unary_rpc_method_handler(handle_call)})
        for service in ("shop.Orders", "grpc.health.v1.Health")
    ]
    interceptor = PromServerInterceptor(enable_handling_time_histogram=True, registry=registry)
    server = grpc.server(ThreadPoolExecutor(1), handlers, [interceptor])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:

        def send_request(kind):
            service = "grpc.health.v1.Health" if kind == "probe" else "shop.Orders"
            with suppress(grpc.RpcError):
                channel.unary_unary(f"/{service}/Call")(kind.encode(), timeout=5)

        yield registry, send_request
    server.stop(None).wait(5)
