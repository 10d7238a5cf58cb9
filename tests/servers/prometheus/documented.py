"""Fake pods that expose the documented metric names and labels of software that is not written in Python."""

from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Gauge, Histogram, Summary

from tests.servers.prometheus.libraries import LATENCY_SECONDS, STATUS_BY_KIND


@contextmanager
def _instrument_pod(counter, duration, list_label_sets, scale=1, summary=False):
    """Yield a registry and a function that records one request of a given kind.

    `list_label_sets` maps a request kind to the label sets of the series to update.
    """
    registry = CollectorRegistry()
    label_names = sorted({name for kind in STATUS_BY_KIND for labels in list_label_sets(kind) for name in labels})
    # A Counter would append _total to the name, and ingress-nginx's counter has no such suffix.
    requests = counter and Gauge(counter, "", label_names, registry=registry)
    buckets = [bound * scale for bound in (0.005, 0.01, 0.025, 1)]
    duration_metric = (
        Summary(duration, "", label_names, registry=registry)
        if summary
        else Histogram(duration, "", label_names, registry=registry, buckets=buckets)
    )

    def record_request(kind):
        for labels in list_label_sets(kind):
            values = [labels.get(name, "") for name in label_names]
            duration_metric.labels(*values).observe(0 if kind == "probe" else LATENCY_SECONDS * scale)
            if requests:
                requests.labels(*values).inc()

    yield registry, record_request


def instrument_micrometer(summary=False):
    def list_label_sets(kind):
        uri = "/actuator/health/**" if kind == "probe" else "/orders/{id}"
        return [{"method": "GET", "uri": uri, "status": STATUS_BY_KIND[kind], "exception": "None"}]

    return _instrument_pod(None, "http_server_requests_seconds", list_label_sets, summary=summary)


def instrument_istio(grpc=False):
    def list_label_sets(kind):
        if kind == "probe":  # probes bypass the sidecar
            return []
        outcome = {"response_code": STATUS_BY_KIND[kind]}
        if grpc:
            outcome = {"response_code": 200, "grpc_response_status": {"ok": 0, "mistake": 5, "fault": 14}[kind]}
        callees = [
            ("payments", "bank", "payments-http", "bank"),
            ("unknown", "unknown", "stock", "shop"),
            ("unknown", "unknown", "PassthroughCluster", "unknown"),
        ]
        keys = [f"destination_{key}" for key in ("workload", "workload_namespace", "service_name", "service_namespace")]
        calls = [{"reporter": "source", "response_code": 503, **dict(zip(keys, c, strict=True))} for c in callees]
        return [{"reporter": "destination", "destination_workload": "self", **outcome}, *calls]

    return _instrument_pod("istio_requests_total", "istio_request_duration_milliseconds", list_label_sets, 1000)


def instrument_linkerd():
    def list_label_sets(kind):
        inbound = {
            "direction": "inbound",
            "target_port": 8080,
            "route_name": "probe" if kind == "probe" else "default",
            "status_code": STATUS_BY_KIND[kind],
            "classification": "failure" if kind == "fault" else "success",
        }
        scrape = {"direction": "inbound", "target_port": 4191, "status_code": 200, "classification": "success"}
        call = {"direction": "outbound", "status_code": 503, "dst_deployment": "payments", "dst_namespace": "bank"}
        return [inbound, scrape, call]

    return _instrument_pod("response_total", "response_latency_ms", list_label_sets, 1000)


def instrument_ingress_nginx(service):
    def list_label_sets(kind):
        path = "/healthz" if kind == "probe" else "/"
        return [
            {"namespace": "shop", "service": service, "ingress": "front", "path": path, "status": STATUS_BY_KIND[kind]},
            {"namespace": "shop", "service": f"{service}-api", "ingress": "front", "path": "/api", "status": 500},
        ]

    metric = "nginx_ingress_controller_request"
    return _instrument_pod(f"{metric}s", f"{metric}_duration_seconds", list_label_sets)


def instrument_client(client_name):
    """Return a fake pod that counts outgoing requests with the metrics of `client_name`."""
    host = "payments.bank.svc"
    counter, duration, build_labels = {
        "otel-client": (
            None,
            "http_client_request_duration_seconds",
            lambda kind: {
                "server_address": host,
                "http_response_status_code": "" if kind == "fault" else STATUS_BY_KIND[kind],
                "error_type": {"fault": "ConnectionError", "mistake": "404"}.get(kind, ""),
            },
        ),
        "otel-old-client": (
            None,
            "http_client_duration_milliseconds",
            lambda kind: {"net_peer_name": host, "http_status_code": STATUS_BY_KIND[kind]},
        ),
        "rpc-client": (
            None,
            "rpc_client_duration_milliseconds",
            lambda kind: {"server_address": host, "rpc_grpc_status_code": {"mistake": 5, "fault": 14}.get(kind, 0)},
        ),
        "spring-client": (
            None,
            "http_client_requests_seconds",
            lambda kind: {"client_name": host, "status": "IO_ERROR" if kind == "fault" else STATUS_BY_KIND[kind]},
        ),
        "graph": (
            "traces_service_graph_request_total",
            "traces_service_graph_request_client_seconds",
            lambda kind: {"client": "checkout", "server": "payments", "failed": str(kind == "fault").lower()},
        ),
    }[client_name]
    return _instrument_pod(counter, duration, lambda kind: [build_labels(kind)])


def instrument_coredns():
    def list_label_sets(kind):
        return [{"rcode": {"mistake": "NXDOMAIN", "fault": "SERVFAIL"}.get(kind, "NOERROR")}]

    return _instrument_pod("coredns_dns_responses_total", "coredns_dns_request_duration_seconds", list_label_sets)
