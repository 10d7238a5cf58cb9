"""The call graph between services."""

from collections import defaultdict, deque
from collections.abc import Callable

from graphs.models.origins import RankingInput


class CallGraph:
    def __init__(self, inputs: RankingInput) -> None:
        calls = {*((caller, callee) for caller, callee in inputs.calls)}
        calls |= {(series.service, series.callee) for series in inputs.series}
        self.services = sorted({inputs.alert_service, *(name for call in calls for name in call)} - {""})
        calls = {(caller, callee) for caller, callee in calls if caller and callee and caller != callee}
        self.has_edges = bool(calls)
        if not self.has_edges:
            # Without known calls, assume that the alerting service calls all others.
            calls = {(inputs.alert_service, name) for name in self.services if name != inputs.alert_service != ""}
        self.callees: dict[str, list[str]] = defaultdict(list)
        self.callers: dict[str, list[str]] = defaultdict(list)
        for caller, callee in sorted(calls):
            self.callees[caller].append(callee)
            self.callers[callee].append(caller)

    def compute_depths(self, service: str, should_expand: Callable[[str], bool] = lambda _: True) -> dict[str, int]:
        """Return the call depth of each service reachable from `service` via services that satisfy `should_expand`."""
        depths = {service: 0}
        queue = deque([service])
        while queue:
            caller = queue.popleft()
            for callee in self.callees[caller]:
                if callee not in depths:
                    depths[callee] = depths[caller] + 1
                    if should_expand(callee):
                        queue.append(callee)
        del depths[service]
        return depths
