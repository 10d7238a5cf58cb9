"""Interprets the proxy and CA environment variables, identically for every backend and HTTP library."""

import os
import ssl
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from requests.utils import get_environ_proxies  # unlike aiohttp and httpx, it supports CIDR ranges in NO_PROXY

from graphs.errors import BackendError
from integrations.http.credentials import extract_url_secrets, register_secrets

KEEPALIVE_SECONDS = 180  # load balancers silently drop idle connections after 4 minutes
CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


def find_proxy(url: str) -> str | None:
    """Return the proxy for `url` from HTTPS_PROXY, HTTP_PROXY and NO_PROXY. A loopback address never has one.

    Raise `ConnectionError` for a SOCKS proxy, so that the request does not bypass it.
    """
    parts = urlsplit(url)
    if _is_loopback(parts.hostname or ""):
        return None
    if not (proxy := get_environ_proxies(url).get("https" if parts.scheme in ("https", "wss") else "http")):
        return None
    return validate_proxy(proxy)


def validate_proxy(proxy: str) -> str:
    """Return `proxy` as an HTTP URL, and register its password for masking. Raise `ConnectionError` for SOCKS."""
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.lower().startswith("http"):
        raise ConnectionError("its proxy must be an HTTP one")
    register_secrets("proxy", extract_url_secrets(proxy))
    return proxy


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def get_tls_context() -> ssl.SSLContext:
    """Return the shared context that trusts the system's CAs and those in `CA_VARIABLES`."""
    return _load_default_context(*map(os.environ.get, CA_VARIABLES))


@cache  # loading the system's CAs takes tens of milliseconds
def _load_default_context(bundle: str | None, *openssl_paths: str | None) -> ssl.SSLContext:
    """Return a cached TLS context with the system's CAs and those at the path `bundle`. `openssl_paths` only extend the
    cache key, because OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR itself."""
    context = ssl.create_default_context()
    return load_ca_certificates(context, Path(bundle), "REQUESTS_CA_BUNDLE") if bundle else context


def load_ca_certificates(context: ssl.SSLContext, path: Path, setting: str) -> ssl.SSLContext:
    """Return `context` after adding the CAs in the file or directory `path`, which is the value of `setting`."""
    try:
        context.load_verify_locations(*((None, path) if path.is_dir() else (path, None)))
    except ssl.SSLError:
        raise BackendError(f"{setting}: {path} holds no PEM certificate.") from None
    except OSError as error:
        raise BackendError(f"{setting}: cannot read {path}: {error.strerror}.") from None
    return context
