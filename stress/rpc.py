"""RPC from a server to the harness: one pickled call per connection, on a Unix socket in a private directory."""

import asyncio
import os
import pickle
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from graphs.errors import BackendError

CALL_CONCURRENCY = 32  # the size of a typical client's connection pool


class RpcCall(NamedTuple):
    pid: int
    port: str
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class RemotePort:
    """Proxy for any port of the graph, which forwards each method call to the harness."""

    def __init__(self, path: Path, port: str, **attributes: object) -> None:
        self._path, self._port, self._slots = path, port, asyncio.Semaphore(CALL_CONCURRENCY)
        vars(self).update(attributes)

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        if method.startswith("_"):
            raise AttributeError(method)
        return partial(self._call_method, method)

    async def _call_method(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        async with self._slots:
            reader, writer = await asyncio.open_unix_connection(self._path)
            with closing(writer):
                writer.write(pickle.dumps(RpcCall(os.getpid(), self._port, method, args, kwargs)))
                writer.write_eof()
                result = pickle.loads(await reader.read())
        if isinstance(result, BackendError):
            raise result
        return result


def report_event(path: Path, event_name: str) -> None:
    """Send `event_name` to the harness at socket `path`, and block until the harness responds.

    Blocking lets the harness kill or suspend the calling process at exactly that event.
    """
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        connection.sendall(pickle.dumps(RpcCall(os.getpid(), "trace", event_name, (), {})))
        connection.shutdown(socket.SHUT_WR)
        connection.recv(64)


async def start_rpc_server(path: Path, handle_call: Callable[[RpcCall], Awaitable[object]]) -> asyncio.Server:
    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The caller may have been killed at any point.
        with closing(writer), suppress(ConnectionError, EOFError, pickle.UnpicklingError):
            call = pickle.loads(await reader.read())
            try:
                result = await handle_call(call)
            except BackendError as error:
                result = error
            writer.write(pickle.dumps(result))

    return await asyncio.start_unix_server(handle_connection, path, backlog=1024)
