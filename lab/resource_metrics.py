"""Serves the subset of metrics.k8s.io that an HPA reads, from cAdvisor series (started by recipe.sh). Standard library
only. The only argument is the lab's state directory."""

import json
import re
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

ADDRESS = ("127.0.0.1", 4443)  # as in config/resource-metrics.yaml
API_SERVER_URL = "https://10.244.0.1:6443"
PROMETHEUS_URL = "http://127.0.0.1:9090"
VERSION = "metrics.k8s.io/v1beta1"
DISCOVERY = {
    "apiVersion": "v1",
    "kind": "APIResourceList",
    "groupVersion": VERSION,
    "resources": [{"name": "pods", "singularName": "", "namespaced": True, "kind": "PodMetrics", "verbs": ["list"]}],
}

Json = dict[str, Any]


def build_tls_context(purpose: ssl.Purpose) -> ssl.SSLContext:
    directory = Path(sys.argv[1])
    context = ssl.create_default_context(purpose, cafile=directory / "ca.crt")
    context.load_cert_chain(directory / "lab.crt", directory / "lab.key")
    return context


def fetch_json(url: str) -> Json:
    opener = build_opener(ProxyHandler({}), HTTPSHandler(context=build_tls_context(ssl.Purpose.SERVER_AUTH)))
    with opener.open(url, timeout=10) as response:
        return json.load(response)


def query_by_container(promql: str) -> dict[tuple[str, str], float]:
    query = urlencode({"query": f"max by (pod, container) ({promql})"})
    rows = fetch_json(f"{PROMETHEUS_URL}/api/v1/query?{query}")["data"]["result"]
    return {(row["metric"]["pod"], row["metric"]["container"]): float(row["value"][1]) for row in rows}


def fetch_pod_metrics(namespace: str, query_string: str) -> Json:
    scope = f'{{namespace="{namespace}",container!=""}}'
    cpu = query_by_container(f"irate(container_cpu_usage_seconds_total{scope}[1m])")
    memory = query_by_container(f"container_memory_working_set_bytes{scope}")
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    items = []
    for pod in fetch_json(f"{API_SERVER_URL}/api/v1/namespaces/{namespace}/pods?{query_string}")["items"]:
        name = pod["metadata"]["name"]
        containers = [
            {"name": key[1], "usage": {"cpu": f"{cpu[key] * 1000:.0f}m", "memory": f"{memory[key]:.0f}"}}
            for key in cpu.keys() & memory.keys()
            if key[0] == name
        ]
        if containers:
            metadata = {"name": name, "namespace": namespace}
            items.append({"metadata": metadata, "timestamp": now, "window": "15s", "containers": containers})
    return {"apiVersion": VERSION, "kind": "PodMetricsList", "metadata": {}, "items": items}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path == f"/apis/{VERSION}":
            self.send_json(DISCOVERY)
        elif match := re.fullmatch(f"/apis/{VERSION}/namespaces/([a-z0-9-]+)/pods", url.path):
            self.send_json(fetch_pod_metrics(match[1], url.query))
        else:
            self.send_error(404)

    def send_json(self, payload: Json) -> None:
        body = json.dumps(payload).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args: object) -> None:
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(ADDRESS, Handler)
    server.socket = build_tls_context(ssl.Purpose.CLIENT_AUTH).wrap_socket(server.socket, server_side=True)
    server.serve_forever()
