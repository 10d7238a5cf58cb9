"""Generates the metrics and logs of a hollow pod, in the format of the lab's app."""

import json
import math
import random
import time
from dataclasses import dataclass, field

from benchmarks.speed.hollow.objects import format_current_time
from lab.app import BUCKETS

REQUESTS_PER_SECOND = 2  # the same rate as a real lab pod
FAILURE_RATE = 0.7
MIN_LATENCY_SECONDS, MAX_LATENCY_SECONDS = 0.005, 0.03
BUCKET_RATIOS = {
    str(bound).replace("inf", "+Inf"): min(
        1, (bound - MIN_LATENCY_SECONDS) / (MAX_LATENCY_SECONDS - MIN_LATENCY_SECONDS)
    )
    for bound in BUCKETS
}


@dataclass
class HollowPod:
    namespace: str
    service: str
    name: str
    node: str
    started: float = field(default_factory=time.monotonic)
    failing_since: float = math.inf

    def start_failing(self) -> None:
        self.failing_since = time.monotonic()

    def render_metrics(self) -> str:
        current_time = time.monotonic()
        served = int((current_time - self.started) * REQUESTS_PER_SECOND)
        failed = int(max(0, current_time - self.failing_since) * REQUESTS_PER_SECOND * FAILURE_RATE)
        seconds = served * (MIN_LATENCY_SECONDS + MAX_LATENCY_SECONDS) / 2
        pod = f'namespace="{self.namespace}",pod="{self.name}",node="{self.node}"'
        app, duration = f'{pod},service="{self.service}"', "http_request_duration_seconds"
        buckets = (
            f'{duration}_bucket{{{app},le="{le}"}} {int(served * ratio)}\n' for le, ratio in BUCKET_RATIOS.items()
        )
        return (
            f'http_requests_total{{{app},code="200"}} {served - failed}\n'
            f'http_requests_total{{{app},code="500"}} {failed}\n'
            f"{''.join(buckets)}{duration}_sum{{{app}}} {seconds}\n{duration}_count{{{app}}} {served}\n"
            f'container_memory_working_set_bytes{{{pod},container="app"}} {random.randint(90, 100) << 20}\n'
            f'container_cpu_usage_seconds_total{{{pod},container="app"}} {seconds}\n'
        )

    def render_log_line(self) -> str:
        fails = self.failing_since < math.inf and random.random() < FAILURE_RATE
        level, message, code = ("error", "connection pool exhausted", 500) if fails else ("info", "order served", 200)
        duration_ms = round(random.uniform(MIN_LATENCY_SECONDS, MAX_LATENCY_SECONDS) * 1000)
        return (
            json.dumps({"time": format_current_time(), "level": level, "msg": message, "code": code, "ms": duration_ms})
            + "\n"
        )
