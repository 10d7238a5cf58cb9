"""Fake cluster, metrics and Slack. They run in the harness, so their state and write log survive every kill."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import cast

from aiohttp import web

from graphs.models.chart import ChartSeries
from graphs.models.policy import Policy
from integrations.simulated.backends import connect_simulated_backends
from integrations.simulated.fleet import Fleet
from integrations.simulated.platform import SimulatedPlatform
from lab.slack import Message, SlackStandIn
from stress.calls import APPLY_OPERATION, EDIT, WRITE_CALLS
from stress.failpoints import CallDroppedError, EventTrace
from stress.replica import Replica
from stress.rpc import RpcCall

REVERTING_MANAGER = "argocd-controller"


@dataclass(frozen=True)
class ClusterWrite:
    """An eviction or an edit that reached the cluster."""

    call: str  # `EVICTION` or `EDIT`
    uid: str
    pid: int
    sent_at: datetime
    applied_at: datetime
    result: str


class FakeBackends:
    """Serves the replicas' RPC calls from a simulated fleet."""

    def __init__(self, fleet: Fleet, trace: EventTrace, replicas: list[Replica], charts_enabled: bool) -> None:
        context = connect_simulated_backends(fleet, Policy())
        self.ports = {
            "platform": context.get_platform(fleet.target),
            "cluster": context.cluster,
            "kubernetes": context.kubernetes,
            "metrics": context.metrics,
        }
        self.writes: list[ClusterWrite] = []
        self.revert_delay_seconds: float | None = None
        self._revert_at: datetime | None = None
        self._target, self._cluster = fleet.target, cast(SimulatedPlatform, context.cluster)
        self._clock, self._trace, self._replicas, self._charts_enabled = fleet.clock, trace, replicas, charts_enabled

    async def handle_call(self, call: RpcCall) -> object:
        caller = next((replica for replica in self._replicas if replica.pid == call.pid), None)
        self._revert_if_due()
        if call.port == "trace":
            return await self._trace.record_event(call.method, caller)
        # Rendering a chart takes longer than the rest of a trial.
        if call.method == "query_chart_series" and not self._charts_enabled:
            return ChartSeries()
        name, method = f"{call.port}.{call.method}", getattr(self.ports[call.port], call.method)
        if name not in WRITE_CALLS:
            await self._trace.record_event(f"read {name}", caller)
            return await method(*call.args, **call.kwargs)

        sent_at, operation = self._clock(), call.args[1] if name == APPLY_OPERATION else None
        name += f":{operation.kind}" if operation else ""
        await self._trace.record_event(f"before {name}", caller)
        result = await method(*call.args, **call.kwargs)
        if operation:
            self.writes.append(ClusterWrite(name, operation.uid, call.pid, sent_at, self._clock(), result.result))
        if name == EDIT and result.result == "done" and self.revert_delay_seconds is not None:
            self._revert_at = self._clock() + timedelta(seconds=self.revert_delay_seconds)
            self._revert_if_due()
        await self._trace.record_event(f"after {name}", caller)
        return result

    def _revert_if_due(self) -> None:
        if self._revert_at and self._clock() >= self._revert_at:
            self._revert_at = None
            self._cluster.revert_edit(self._target, REVERTING_MANAGER)


class InstrumentedSlack(SlackStandIn):
    """Fake Slack that records one trace event before each write takes effect, and another before it responds."""

    def __init__(self, clock: Callable[[], float], trace: EventTrace, replicas: list[Replica]) -> None:
        super().__init__(rate_limits=True, clock=clock)
        self._trace, self._replicas = trace, replicas

    @property
    def open_connections(self) -> int:
        return len(self._sockets.connections)

    @property
    def visible_messages(self) -> list[Message]:
        """Return the bot's current messages, including replies whose card was deleted."""
        return [message for message in self._workspace.messages.values() if not message.user]

    async def _serve_method(self, request: web.Request) -> web.Response:
        method = request.match_info["method"]
        if not method.startswith("chat."):
            return await super()._serve_method(request)
        try:
            caller = self._find_caller(request)
            await request.read()  # read first, so that a blocked call can take effect after its sender is killed
            await self._trace.record_event(f"before {method}", caller)
            response = await super()._serve_method(request)
            await self._trace.record_event(f"after {method}", caller)
        except CallDroppedError, ConnectionResetError:
            return web.Response(status=503)
        return response

    def _find_caller(self, request: web.Request) -> Replica | None:
        if len(self._replicas) == 1:
            return self._replicas[0]
        peer = request.transport and request.transport.get_extra_info("peername")
        return next((replica for replica in self._replicas if peer and replica.has_local_port(peer[1])), None)
