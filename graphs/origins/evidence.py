"""The evidence about one service."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from graphs.origins.changes import WEAK, SeriesChange
from graphs.origins.signals import SignalKind

type EvidenceByService = Mapping[str, ServiceEvidence]


@dataclass
class ServiceEvidence:
    # Changes attributed to the service, strongest first.
    changes: dict[SignalKind, list[SeriesChange]] = field(default_factory=dict)
    measured: set[SignalKind] = field(default_factory=set)  # the kinds for which a change would be detected
    measured_by_callers: set[SignalKind] = field(default_factory=set)
    rates: dict[str, float] = field(default_factory=dict)  # requests per second by caller; "" is the total
    traffic_change: SeriesChange | None = None  # of its own request rate, which alone is not evidence of a fault
    is_stale: bool = False  # its request rate lacks the latest sample

    def add_change(self, change: SeriesChange) -> None:
        changes = self.changes.setdefault(change.kind, [])
        changes.append(change)
        changes.sort(key=lambda change: (-change.strength, change.series.signal, change.before))

    def get_strength(self, *kinds: SignalKind) -> float:
        """Return the sum of the strengths of the strongest change of each of `kinds`.

        Only one change per kind counts, because series of the same kind are correlated.
        """
        return sum(self.changes[kind][0].strength for kind in kinds if kind in self.changes)

    def is_observable(self, kind: SignalKind) -> bool:
        return kind in self.measured or self.get_strength(kind) >= WEAK

    def get_rate_from(self, caller: str) -> float | None:
        return self.rates.get(caller, self.rates.get(""))

    @property
    def traffic_growth(self) -> float:
        return self.traffic_change.log_ratio if self.traffic_change else 0.0
