"""Starts real metric servers on free loopback ports."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pytest
import requests

from graphs.models.cluster import Target
from integrations.prometheus.metrics import PrometheusMetrics
from integrations.prometheus.settings import PrometheusSettings, ServiceMetrics

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
SERVER_DIRECTORY = Path(os.environ.get("LAB_HOME") or CACHE_DIRECTORY / "triaged-lab") / "metrics"


def create_metrics(url, service=None, **settings):
    service_metrics = ServiceMetrics(**service) if service else None
    return PrometheusMetrics(
        PrometheusSettings(url=url, **settings), lambda _: service_metrics, lambda: datetime.now(UTC)
    )


def build_deployment_target(name):
    return Target(namespace="shop", kind="Deployment", name=name)


def build_pod_name(workload, index):
    return f"{workload}-7d9c8b6f5-{'bcdf'[index] * 5}"


def wait_until(condition, description, timeout_seconds=40):
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        try:
            if condition():
                return
        except requests.ConnectionError:
            pass
        time.sleep(0.2)
    pytest.fail(f"waited {timeout_seconds} s for {description}")


def run_query(url, promql):
    return requests.get(f"{url}/api/v1/query", {"query": promql}, timeout=10).json()["data"]["result"]


@contextmanager
def _start_server(package, directory, listen_flag, ready_path, *options):
    binary = SERVER_DIRECTORY / package / "usr/bin" / package
    if not binary.exists():
        pytest.fail(f"{binary} is missing; run lab/servers/metrics.sh")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    log_path = directory / f"{package}.log"
    with log_path.open("w") as output:
        process = subprocess.Popen([binary, f"{listen_flag}={address}", *options], stdout=output, stderr=output)
    try:
        wait_until(lambda: requests.get(f"http://{address}{ready_path}", timeout=10).ok, f"{package}; see {log_path}")
        yield f"http://{address}"
    finally:
        process.kill()
        process.wait(10)


def start_prometheus(directory, jobs=()):
    config = directory / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": list(jobs)}))
    return _start_server(
        "prometheus", directory, "--web.listen-address", "/-/ready",
        f"--config.file={config}", f"--storage.tsdb.path={directory}/tsdb",
        "--web.enable-remote-write-receiver", "--enable-feature=native-histograms",
    )  # fmt: skip


def start_victoria_metrics(directory):
    return _start_server(
        "victoria-metrics", directory, "-httpListenAddr", "/health", f"-storageDataPath={directory}/data"
    )


def start_node_exporter(directory):
    collectors = [f"--collector.{name}" for name in ("cpu", "meminfo", "filesystem", "netstat", "uname")]
    return _start_server(
        "prometheus-node-exporter", directory, "--web.listen-address", "/", "--collector.disable-defaults", *collectors
    )
