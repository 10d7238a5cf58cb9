"""Tests of the kubeconfig TLS and credential options against a server with a private CA."""

import ssl
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer

from graphs.errors import BackendError
from integrations.kubernetes import connection
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.platform import KubernetesPlatform
from tests.integrations.api_server import EMPTY_LIST, use_kubeconfig

pytestmark = pytest.mark.usefixtures("close_kubernetes_apis")

TLS_OPTIONS = {"certificate-authority": "ca.pem", "tls-server-name": "kubernetes.test"}
CLIENT_CERTIFICATE = {"client-certificate": "alice.pem", "client-key": "alice.pem"}
PLUGIN = """
import json, time
status = {"token": str(time.time_ns()), "expirationTimestamp": "2000-01-01T00:00:00Z"}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


def create_legacy_ca():
    """Return a CA without the key usage extension, as in older clusters. Python rejects such a CA by default."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout key -out cert"
    subprocess.run(command.split(), check=True, capture_output=True)
    return trustme.CA.from_pem(Path("cert").read_bytes(), Path("key").read_bytes())


@pytest.fixture
async def server(monkeypatch):
    async def handle_request(request):
        server.callers.append((request.transport.get_extra_info("peercert"), request.headers.get("Authorization")))
        return web.json_response(EMPTY_LIST)

    def create_cluster(cluster, user):
        use_kubeconfig(monkeypatch, f"https://127.0.0.1:{server.port}", cluster, **user)
        return KubernetesPlatform(KubernetesApi(None, timedelta(seconds=5)))

    ca, tls = create_legacy_ca(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.cert_pem.write_to_path("ca.pem")
    ca.issue_cert("alice").private_key_and_cert_chain_pem.write_to_path("alice.pem")
    ca.issue_cert("kubernetes.test").configure_cert(tls)
    ca.configure_trust(tls)
    tls.verify_mode = ssl.CERT_OPTIONAL
    app = web.Application()
    app.router.add_get("/{path:.*}", handle_request)
    server = TestServer(app)
    server.callers, server.connect = [], create_cluster
    await server.start_server(ssl=tls)
    yield server
    await server.close()


@pytest.mark.parametrize("cluster", [TLS_OPTIONS, {"insecure-skip-tls-verify": True}])
async def test_client_certificate_is_presented_to_server(server, cluster):
    assert await server.connect(cluster, CLIENT_CERTIFICATE).list_nodes() == []
    assert server.callers[0][0]["subjectAltName"] == (("DNS", "alice"),)


@pytest.mark.parametrize("option", TLS_OPTIONS)
async def test_hostname_or_ca_mismatch_fails_before_sending_token(server, option):
    with pytest.raises(BackendError, match="certificate verify failed"):
        await server.connect({option: TLS_OPTIONS[option]}, {"token": "secret"}).list_nodes()
    assert server.callers == []


async def test_exec_plugin_renews_expired_token_before_request(server, monkeypatch):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", PLUGIN]}
    cluster = server.connect(TLS_OPTIONS, {"exec": plugin})
    await cluster.list_nodes()
    monkeypatch.setattr(connection, "SESSION_TTL_SECONDS", 0)
    await cluster.list_nodes()
    assert len({token for _, token in server.callers}) == 2
