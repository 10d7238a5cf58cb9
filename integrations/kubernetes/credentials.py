"""Loads the API server address and credentials from the kubeconfig or the pod's service account.

It uses the package's synchronous loader, because the asynchronous one never renews an exec plugin's token.
"""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import yaml
from kubernetes import config
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration

from graphs.errors import BackendError
from graphs.masking import build_excerpt
from integrations.http.environment import load_ca_certificates

NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
CONFIG_ERRORS = (config.ConfigException, yaml.YAMLError, OSError, TypeError, AttributeError, ValueError, KeyError)


class ApiSession(NamedTuple):
    client: ApiClient
    headers: dict[str, str]


class KubernetesCredentials:
    """Loads credentials. The methods are blocking: they read files and may run the kubeconfig's exec plugin."""

    def __init__(self, context: str | None) -> None:
        """Use the pod's service account inside a cluster, unless `KUBECONFIG` or `context` is set."""
        self._kubeconfig_path = os.environ.get("KUBECONFIG")
        self.in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ and not (self._kubeconfig_path or context)
        with self._translate_config_errors():
            self._client = _create_client(self._load_configuration(context))
            self.context, self.namespace = self._get_context_and_namespace(context)

    def get_session(self) -> ApiSession:
        """Return the client and its authorization header. The library renews a token that is about to expire."""
        client = self._client
        configuration = client.configuration
        # `ApiClient` would run this hook on the event loop. If it fails, the token is used until the server rejects it.
        if configuration.refresh_api_key_hook:
            with self._translate_config_errors(), _capture_plugin_errors():
                configuration.refresh_api_key_hook(configuration)
        token = configuration.api_key.get("BearerToken", "").strip()  # a token file may end in a newline
        return ApiSession(client, {"Authorization": token} if token else {})

    def reload_session(self) -> ApiSession:
        """Reload the credentials and return a session that uses them. The library rereads a service account token only
        once a minute, and never rereads a kubeconfig."""
        with self._translate_config_errors():
            current, renewed = self._client.configuration, self._load_configuration(self.context)
            if _has_identity(current) and not _has_identity(renewed):  # requests would be anonymous
                raise config.ConfigException(f"the user of context {self.context} no longer has a token or certificate")
            if renewed.host == current.host:  # never switch clusters: an approval is valid for only one
                self._client = _create_client(renewed)
        return self.get_session()

    def _load_configuration(self, context: str | None) -> Configuration:
        configuration = Configuration()
        if self.in_cluster:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
            return configuration
        with _capture_plugin_errors() as errors:
            config.load_kube_config(self._kubeconfig_path, context, configuration)  # type: ignore[no-untyped-call]
        if errors:
            raise config.ConfigException(f"the credential plugin failed: {build_excerpt(errors[0], 200)}")
        return configuration

    def _get_context_and_namespace(self, context: str | None) -> tuple[str, str]:
        if self.in_cluster:
            return "in-cluster", NAMESPACE_FILE.read_text().strip()
        contexts, current = config.list_kube_config_contexts(self._kubeconfig_path)  # type: ignore[no-untyped-call]
        selected = next(entry for entry in contexts if entry["name"] == (context or current["name"]))
        return selected["name"], selected["context"].get("namespace", "default")

    @contextmanager
    def _translate_config_errors(self) -> Iterator[None]:
        try:
            yield
        except CONFIG_ERRORS as error:
            source = "the pod's service account" if self.in_cluster else self._kubeconfig_path or "~/.kube/config"
            reason = str(error).partition("\n")[0]  # the remaining lines of a YAML error quote the file's content
            raise BackendError(f"No usable Kubernetes credentials in {source}: {build_excerpt(reason, 200)}") from None


@contextmanager
def _capture_plugin_errors() -> Iterator[list[str]]:
    """Yield a list that collects exec plugin errors. The library only logs them to the root logger, then continues
    without credentials."""
    errors: list[str] = []
    thread_id = threading.get_ident()

    def capture_record(record: logging.LogRecord) -> bool:
        is_plugin_error = record.thread == thread_id and record.module == "kube_config"
        if is_plugin_error:
            errors.append(record.getMessage())
        return not is_plugin_error

    logging.root.addFilter(capture_record)
    try:
        yield errors
    finally:
        logging.root.removeFilter(capture_record)


def _has_identity(configuration: Configuration) -> bool:
    return bool(configuration.api_key or configuration.cert_file)


def _create_client(configuration: Configuration) -> ApiClient:
    configuration.disable_strict_ssl_verification = True  # as kubectl: older clusters' CAs lack required extensions
    client = ApiClient(configuration)
    client.user_agent = "triaged"
    client.default_headers["Accept-Encoding"] = "identity"  # compressing a long list takes longer than sending it
    if not configuration.ssl_ca_cert and (bundle := os.environ.get("REQUESTS_CA_BUNDLE")):
        load_ca_certificates(client.rest_client.ssl_context, Path(bundle), "REQUESTS_CA_BUNDLE")
    return client
