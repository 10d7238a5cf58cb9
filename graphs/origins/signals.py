"""The properties of each supported signal. Other signals are ignored."""

from enum import StrEnum
from typing import NamedTuple


class SignalKind(StrEnum):
    LATENCY = "latency"
    ERRORS = "errors"
    TRAFFIC = "traffic"
    NETWORK = "network"
    CPU = "cpu"
    MEMORY = "memory"
    OUTAGE = "outage"  # pods restart, are unready or have stopped reporting
    DEPLOY = "deploy"


SYMPTOM_KINDS = (SignalKind.LATENCY, SignalKind.ERRORS)  # propagate to callers
CAUSE_KINDS = (SignalKind.CPU, SignalKind.MEMORY, SignalKind.OUTAGE, SignalKind.DEPLOY)  # do not propagate
ADDITIVE_KINDS = (SignalKind.TRAFFIC, SignalKind.NETWORK)  # summed over pods


class SignalSpec(NamedTuple):
    kind: SignalKind
    floor: float  # in the signal's unit; levels far below it are treated as zero
    jitter: float = 1.0  # upward noise of a healthy series, relative to other signals
    is_bidirectional: bool = False  # a decrease also counts as a change
    follows_load: bool = False  # rises with traffic in a healthy service
    is_event: bool = False  # one sample is enough


_LATENCY = SignalSpec(SignalKind.LATENCY, 0.01)
_PACKETS = SignalSpec(SignalKind.NETWORK, 5, is_bidirectional=True, follows_load=True)
_BYTES = SignalSpec(SignalKind.NETWORK, 2000, is_bidirectional=True, follows_load=True)

SIGNALS = {
    **{f"latency_{statistic}": _LATENCY for statistic in ("mean", "p50", "p90", "p95", "p99")},
    # These combine all call types, so a percentile changes with the mix.
    **{f"client_latency_{statistic}": _LATENCY._replace(jitter=2) for statistic in ("p90", "p95", "p99")},
    "call_latency_p50": _LATENCY,
    "served_latency_p50": _LATENCY,
    "error_ratio": SignalSpec(SignalKind.ERRORS, 0.005),
    "error_log_rate": SignalSpec(SignalKind.ERRORS, 0.05),
    "request_rate": SignalSpec(SignalKind.TRAFFIC, 0.02, is_bidirectional=True),
    "packets_in": _PACKETS,
    "packets_out": _PACKETS,
    "network_in": _BYTES,
    "network_out": _BYTES,
    "cpu": SignalSpec(SignalKind.CPU, 0.01, follows_load=True),
    "cpu_limit_ratio": SignalSpec(SignalKind.CPU, 0.1, follows_load=True),
    "cpu_throttled": SignalSpec(SignalKind.CPU, 0.05),
    # A restarted process uses less memory.
    "memory": SignalSpec(SignalKind.MEMORY, 16e6, jitter=0.25, is_bidirectional=True, follows_load=True),
    "memory_limit_ratio": SignalSpec(SignalKind.MEMORY, 0.05, jitter=0.25, is_bidirectional=True, follows_load=True),
    "restarts": SignalSpec(SignalKind.OUTAGE, 0.1, is_event=True),
    "unready_ratio": SignalSpec(SignalKind.OUTAGE, 0.1),
    "deploy": SignalSpec(SignalKind.DEPLOY, 0.5, is_event=True),
}
