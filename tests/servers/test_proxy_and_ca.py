"""Tests that every backend client applies the proxy and CA variables, with a local CONNECT proxy and TLS server."""

import asyncio
import os
import socket
import ssl
import subprocess
from base64 import b64encode
from contextlib import aclosing, closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes.config import incluster_config
from pydantic import SecretStr
from slack_bolt.async_app import AsyncApp
from slack_bolt.request.async_request import AsyncBoltRequest

from bot.cli.doctor.llm import check_models
from graphs.errors import BackendError, ErrorReason
from graphs.masking import mask_secrets
from graphs.models.card import Card, CommandResponse
from graphs.ports.chat import ChatError
from integrations.alertmanager.client import AlertmanagerClient
from integrations.alertmanager.settings import AlertmanagerSettings
from integrations.http.client import create_session
from integrations.http.environment import CA_VARIABLES
from integrations.kubernetes import credentials
from integrations.kubernetes.api import KubernetesApi
from integrations.llm.settings import ModelSettings
from integrations.loki import LokiLogStore, LokiSettings
from integrations.notifications.apprise_destination import AppriseDestination
from integrations.notifications.webhook import WebhookDestination
from integrations.prometheus.client import PrometheusClient
from integrations.prometheus.settings import PrometheusSettings
from integrations.slack.chat import SlackChat
from integrations.slack.listener import build_slack_app
from integrations.slack.socket_mode import SocketModeConnection
from integrations.traces import TraceSettings, connect_tracing
from tests.integrations.api_server import use_kubeconfig
from tests.support.stub_server import start_stub_server

HOST, TOKEN, PROXY_PASSWORD = "backend.test", "configured-token", "Pr0xyPassw0rd"
NOW, TIMEOUT = datetime(2030, 1, 1, tzinfo=UTC), timedelta(seconds=10)


async def call_kubernetes(url, session, **cluster):
    with pytest.MonkeyPatch.context() as patch:
        use_kubeconfig(patch, url, cluster, token=TOKEN)
        api = KubernetesApi(None, TIMEOUT)
    async with aclosing(api):
        await api.get_json("/version")


async def call_prometheus(url, session):
    with closing(PrometheusClient(PrometheusSettings(url=url, token=TOKEN))) as client:
        await client.query_instant("up")


async def call_alertmanager(url, session):
    await AlertmanagerClient(AlertmanagerSettings(url=url, token=TOKEN), session).list_alerts({})


async def call_loki(url, session):
    await LokiLogStore(LokiSettings(url=url, token=TOKEN), session).fetch_logs("shop", ["web-0"], NOW, 1)


async def call_jaeger(url, session):
    await connect_tracing(TraceSettings(jaeger_url=url, token=TOKEN), session).fetch_calls(NOW)


async def call_tempo(url, session):
    await connect_tracing(TraceSettings(tempo_url=url, token=TOKEN), session).fetch_failing_traces("web", NOW)


async def call_slack_api(url, session):
    await SlackChat(TOKEN, f"{url}/", session, "").list_group_members("S1")


async def call_slack_response_url(url, session):
    async def handle_command(*_):
        return CommandResponse(card=Card(headline="done"))

    app = build_slack_app(TOKEN, "", SimpleNamespace(handle_command=handle_command), "", session)
    app.listener_runner.process_before_response = True
    command = {"command": "/triage", "user_id": "U1", "channel_id": "C1", "response_url": url}
    await app.async_dispatch(AsyncBoltRequest(body=command, mode="socket_mode"))


async def call_slack_socket(url, session):
    async with start_stub_server() as api:
        api.respond = lambda _: {"ok": True, "url": url.replace("http", "ws", 1)}
        client = SlackChat(TOKEN, f"{api.address}/", session, "").client
        async with aclosing(SocketModeConnection(AsyncApp(client=client), "xapp-1", client, print)) as connection:
            handshake_failed = asyncio.Event()  # the server accepts no WebSocket
            connection._client.logger = SimpleNamespace(
                level=100, debug=print, info=print, exception=lambda _: handshake_failed.set()
            )
            await asyncio.wait_for(handshake_failed.wait(), TIMEOUT.total_seconds())


async def call_webhook(url, session):
    await WebhookDestination(SecretStr(url), SecretStr(b64encode(bytes(32)).decode()), TIMEOUT).send_payload(
        "1", {}, NOW
    )


async def call_apprise(url, session):
    apprise_url = SecretStr(f"{url.replace('http', 'json', 1)}/?+Authorization=Bearer%20{TOKEN}")
    await AppriseDestination("chat", apprise_url, TIMEOUT).send_notification("title", ["line"], None, True)


async def call_openai(url, session, provider="openai"):
    await check_models(ModelSettings(cheap={"provider": provider, "url": url, "name": "small", "token": TOKEN}))


async def call_anthropic(url, session):
    await call_openai(url, session, "anthropic")


JSON_CALLS = [call_kubernetes, call_prometheus, call_alertmanager, call_loki, call_jaeger, call_tempo]
BEARER_CALLS = [*JSON_CALLS, call_slack_api, call_apprise, call_openai]
ALL_CALLS = [*BEARER_CALLS, call_anthropic, call_slack_response_url, call_slack_socket, call_webhook]
for_each_backend = pytest.mark.parametrize("call", ALL_CALLS)


async def send_request(call, url):
    """Run `call` against `url` and suppress its backend or chat error: the response is valid for no backend."""
    async with create_session() as session:
        with suppress(BackendError, ChatError):
            await call(url, session)


@pytest.fixture(autouse=True)
def network_environment(monkeypatch):
    """Clear the proxy and CA variables, and resolve every host name to the loopback address."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name in CA_VARIABLES:
            monkeypatch.delenv(name)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *args, **options: resolve("127.0.0.1", *args, **options))


@pytest.fixture
async def server(tmp_path):
    async def record_request(request):
        server.requests.append(request)
        return web.json_response({})

    authority, tls, app = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), web.Application()
    authority.issue_cert(HOST, "localhost", "127.0.0.1").configure_cert(tls)
    app.router.add_route("*", "/{path:.*}", record_request)
    server = TestServer(app)
    await server.start_server(ssl=tls)
    server.requests, server.url, server.ca_file = [], f"https://{HOST}:{server.port}", tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(server.ca_file)
    yield server
    await server.close()


@pytest.fixture
async def proxy(server, monkeypatch):
    """Yield a proxy that records each request head and tunnels to `server`. Trust the CA of `server`."""

    async def copy_stream(reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def open_tunnel(reader, writer):
        proxy.requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy_stream(reader, server_writer), copy_stream(server_reader, writer))

    monkeypatch.setenv("SSL_CERT_FILE", str(server.ca_file))
    async with await asyncio.start_server(open_tunnel, "127.0.0.1") as listener:
        port = listener.sockets[0].getsockname()[1]
        proxy = SimpleNamespace(requests=[], url=f"http://user:{PROXY_PASSWORD}@127.0.0.1:{port}")
        yield proxy
        listener.abort_clients()


@for_each_backend
@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy"])
async def test_https_request_uses_proxy_with_credentials(call, variable, server, proxy, monkeypatch):
    monkeypatch.setenv(variable, proxy.url)
    await send_request(call, server.url)
    [proxy_request] = proxy.requests
    assert proxy_request.startswith(f"CONNECT {HOST}:{server.port} ")
    assert b64encode(f"user:{PROXY_PASSWORD}".encode()).decode() in proxy_request
    assert len(server.requests) == 1
    assert PROXY_PASSWORD not in mask_secrets(f"logged {PROXY_PASSWORD}")


@for_each_backend
@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy"])
async def test_http_request_uses_proxy_given_without_scheme(call, variable, monkeypatch):
    async with start_stub_server() as proxy:
        proxy.respond = lambda _: {}
        monkeypatch.setenv(variable, proxy.address.removeprefix("http://"))
        await send_request(call, f"http://{HOST}:{proxy.port}/prefix")
    assert proxy.requests[0]._message.path.startswith((f"http://{HOST}", f"ws://{HOST}"))


@for_each_backend
@pytest.mark.parametrize(
    ("host", "variables"),
    [(HOST, {"NO_PROXY": "other.test,.test"}), (HOST, {"no_proxy": HOST}), ("127.0.0.1", {}), ("localhost", {})],
    ids=str,
)
async def test_excluded_or_loopback_host_bypasses_proxy(call, host, variables, server, proxy, monkeypatch):
    for name, value in {"HTTPS_PROXY": proxy.url, "HTTP_PROXY": proxy.url, **variables}.items():
        monkeypatch.setenv(name, value)
    await send_request(call, f"https://{host}:{server.port}")
    assert proxy.requests == []
    assert len(server.requests) == 1


@for_each_backend
async def test_socks_proxy_prevents_direct_connection(call, server, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("http", "socks5"))
    await send_request(call, server.url)
    assert server.requests == []
    assert proxy.requests == []


@for_each_backend
@pytest.mark.parametrize("variable", CA_VARIABLES)
async def test_ca_variable_makes_private_ca_trusted(call, variable, server, monkeypatch):
    path = server.ca_file
    if variable == "SSL_CERT_DIR":
        subprocess.run(["openssl", "rehash", path := path.parent], check=True)
    monkeypatch.setenv(variable, str(path))
    await send_request(call, server.url)
    assert len(server.requests) == 1


@for_each_backend
async def test_untrusted_server_receives_no_request(call, server):
    await send_request(call, server.url)
    assert server.requests == []


@pytest.mark.parametrize("call", JSON_CALLS)
async def test_request_to_untrusted_server_raises_error_with_certificate_reason(call, server):
    async with create_session() as session:
        with pytest.raises(BackendError) as raised:
            await call(server.url, session)
    assert raised.value.reason is ErrorReason.CERTIFICATE


async def test_kubeconfig_proxy_url_overrides_environment(server, proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", HOST)
    await call_kubernetes(server.url, None, **{"proxy-url": proxy.url})
    assert len(proxy.requests) == 1
    assert len(server.requests) == 1


async def test_socks_proxy_url_in_kubeconfig_is_refused(server, proxy):
    with pytest.raises(BackendError, match="must be an HTTP one"):
        await call_kubernetes(server.url, None, **{"proxy-url": proxy.url.replace("http", "socks5")})
    assert server.requests == []


async def test_service_account_reaches_api_server_without_proxy(server, proxy, monkeypatch):
    Path("token").write_text(TOKEN)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", HOST)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", "token")
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(server.ca_file))
    monkeypatch.setattr(credentials, "NAMESPACE_FILE", Path("token"))
    async with aclosing(KubernetesApi(None, TIMEOUT)) as api:
        await api.get_json("/version")
    assert proxy.requests == []
    assert len(server.requests) == 1


async def test_kubeconfig_ca_replaces_other_cas(server, monkeypatch):
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(variable, str(server.ca_file))
    trustme.CA().cert_pem.write_to_path("other.pem")
    with pytest.raises(BackendError) as raised:
        await call_kubernetes(server.url, None, **{"certificate-authority": "other.pem"})
    assert raised.value.reason is ErrorReason.CERTIFICATE


async def test_prometheus_ca_file_replaces_other_cas(server, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(server.ca_file))
    trustme.CA().cert_pem.write_to_path("other.pem")
    with closing(PrometheusClient(PrometheusSettings(url=server.url, ca_file="other.pem"))) as client:  # noqa: SIM117
        with pytest.raises(BackendError) as raised:
            await client.query_instant("up")
    assert raised.value.reason is ErrorReason.CERTIFICATE


@pytest.mark.parametrize("call", [*BEARER_CALLS, call_webhook])
async def test_netrc_does_not_replace_or_add_credentials(call, server, monkeypatch, tmp_path):
    Path(".netrc").write_text(f"machine {HOST} login other password other\n")
    for name, value in {"HOME": tmp_path, "NETRC": tmp_path / ".netrc", "SSL_CERT_FILE": server.ca_file}.items():
        monkeypatch.setenv(name, str(value))
    await send_request(call, server.url)
    assert server.requests[0].headers.get("Authorization") == (None if call is call_webhook else f"Bearer {TOKEN}")
