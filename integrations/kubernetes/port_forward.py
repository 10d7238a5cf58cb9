"""Connects to a Service from outside its cluster through `kubectl port-forward`."""

import asyncio
import re
import signal
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta
from subprocess import DEVNULL, PIPE, STDOUT
from typing import NamedTuple

from pydantic import HttpUrl

from graphs.errors import BackendError
from graphs.formatting import format_duration
from graphs.masking import build_excerpt

DNS_LABEL = "[a-z0-9][a-z0-9-]*"
SERVICE_HOST_PATTERN = re.compile(rf"({DNS_LABEL})\.({DNS_LABEL})\.svc(\.cluster\.local\.?)?")
FORWARDING_PATTERN = re.compile(rb"Forwarding from 127\.0\.0\.1:(\d+)")


class ServiceAddress(NamedTuple):
    namespace: str
    name: str
    port: int

    def build_command(self, context: str | None, local_port: int | str = "") -> list[str]:
        scope_flags = [*([f"--context={context}"] if context else []), "-n", self.namespace]
        return ["kubectl", "port-forward", *scope_flags, f"svc/{self.name}", f"{local_port}:{self.port}"]


def parse_service_url(url: HttpUrl) -> ServiceAddress | None:
    """Return the Service that `url` names, or None. HTTPS is excluded: the certificate would not match localhost."""
    host = SERVICE_HOST_PATTERN.fullmatch(url.host or "")
    return ServiceAddress(host[2], host[1], url.port or 80) if host and url.scheme == "http" else None


@asynccontextmanager
async def forward_port(service: ServiceAddress, context: str | None, timeout: timedelta) -> AsyncIterator[int]:
    """Forward a local port to `service` for the duration of the context, and yield the port number."""
    try:
        command = service.build_command(context)
        kubectl = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    except OSError as error:
        raise BackendError(f"Cannot run kubectl: {error.strerror}.") from None
    assert kubectl.stdout
    try:
        with _terminate_on_signal(kubectl):
            port = await _read_local_port(kubectl.stdout, timeout)
            # kubectl prints a line per connection, and would block once the pipe is full.
            drain_task = asyncio.create_task(kubectl.stdout.read())
            try:
                yield port
            finally:
                drain_task.cancel()
    finally:
        with suppress(ProcessLookupError):
            kubectl.terminate()
        with suppress(TimeoutError):
            await asyncio.wait_for(kubectl.wait(), timeout.total_seconds())


@contextmanager
def _terminate_on_signal(child: asyncio.subprocess.Process) -> Iterator[None]:
    """Terminate `child` on SIGTERM or SIGHUP, which exit Python without running `finally` blocks. An ignored signal, as
    under nohup, stays ignored."""

    def handle_signal(number: int, _: object) -> None:
        with suppress(ProcessLookupError):
            child.terminate()
        signal.signal(number, old_handlers[number])
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    signals: list[int] = [number for number in signal.Signals if is_main and number.name in ("SIGTERM", "SIGHUP")]
    old_handlers = {number: handler for number in signals if (handler := signal.getsignal(number)) != signal.SIG_IGN}
    for number in old_handlers:
        signal.signal(number, handle_signal)
    try:
        yield
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)


async def _read_local_port(output: asyncio.StreamReader, timeout: timedelta) -> int:
    line = b""
    try:
        async with asyncio.timeout(timeout.total_seconds()):
            async for line in output:
                if match := FORWARDING_PATTERN.match(line):
                    return int(match[1])
    except TimeoutError:
        raise BackendError(f"kubectl port-forward did not start within {format_duration(timeout)}.") from None
    raise BackendError(f"kubectl port-forward said: {build_excerpt(line.decode(errors='replace').strip(), 300)}")
