"""Types for observations, symptoms, findings and verdicts."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import JsonValue

from graphs.models.admission import Admission, ScheduledPod
from graphs.models.base import Model
from graphs.models.calls import Origin, OriginRanking
from graphs.models.chart import ChartSignal
from graphs.models.cluster import (
    ConfigMap,
    Container,
    KubernetesEvent,
    Log,
    LogRef,
    Node,
    Pod,
    PodDisruptionBudget,
    Quota,
    Resources,
    Revision,
    Target,
    Workload,
)
from graphs.models.controllers import Application, Autoscaler
from graphs.models.kinds import KUBERNETES
from graphs.models.metrics import (
    Gauge,
    Latency,
    NodeSignal,
    QueueBacklog,
    RequestHistory,
    Timing,
    Traffic,
    Usage,
    Windows,
)
from graphs.models.policy import Thresholds
from graphs.models.sampling import MIN_RECENT_SECONDS
from graphs.models.traces import TraceSample
from graphs.models.writes import FixLock


class Gap(Model):
    what: str
    reason: str


class Claim(Model):
    """One verifiable statement, with its source query or object."""

    text: str
    source: str
    at: datetime
    url: str | None = None


SymptomKind = Literal["errors", "slow", "stalled", "memory", "crashing", "unready", "cannot_start", "node"]
REQUEST_SYMPTOM_KINDS: frozenset[SymptomKind] = frozenset({"errors", "slow", "stalled"})


class Symptom(Model):
    kind: SymptomKind
    text: str


class WorkloadSummary(Model):
    """The health of a dependency, or of a workload on the same node."""

    target: Target
    desired: int
    ready: int
    symptoms: tuple[Symptom, ...]
    failing_pod_nodes: tuple[str, ...]  # one entry per failing pod
    pod_count: int
    unhealthy_since: datetime | None
    callers: tuple[str, ...] = ()  # set for a dependency
    is_dns: bool = False
    is_spec_fault: bool = False  # its spec explains the failing pods, so they are no evidence against their node
    sources: tuple[str, ...] = ()  # the queries that reproduce the figures in `symptoms`
    requests_checked: bool = True  # False if its request metrics are missing, unreadable or insufficient

    @property
    def is_disabled(self) -> bool:
        """Return whether the workload is scaled to zero and has no recent traffic."""
        return not self.desired and not self.unhealthy_since

    @property
    def is_down(self) -> bool:
        return not self.is_disabled and (self.ready * 2 < self.desired or not self.ready)

    @property
    def is_unhealthy(self) -> bool:
        return self.is_down or any(symptom.kind in ("errors", "slow") for symptom in self.symptoms)

    @property
    def is_degraded(self) -> bool:
        """Return whether the workload is unhealthy, is disabled, or has failing pods and is not stalled.

        A stall is ignored because it also occurs when the workload's callers are down.
        """
        is_stalled = any(symptom.kind == "stalled" for symptom in self.symptoms)
        return self.is_unhealthy or self.is_disabled or (bool(self.failing_pod_nodes) and not is_stalled)


class Host(Model):
    """A pod or a machine, with its node's problems and its own measurements."""

    namespace: str
    name: str
    uid: str  # differs between a host and its replacement
    ready: bool
    started_at: datetime
    log_refs: tuple[LogRef, ...] = ()
    pod: Pod | None = None
    node_problems: tuple[str, ...] = ()
    windows: Windows = ()
    last_hour: Windows = ()
    timing: Timing | None = None
    memory: dict[str, float] = {}
    cpu: dict[str, float] = {}

    @classmethod
    def from_pod(cls, pod: Pod) -> Host:
        return cls(
            namespace=pod.namespace,
            name=pod.name,
            uid=pod.uid,
            ready=pod.ready,
            started_at=pod.started_at,
            log_refs=pod.log_refs,
            pod=pod,
        )

    @property
    def created_at(self) -> datetime:
        return self.pod.created_at if self.pod else self.started_at

    @property
    def ready_changed_at(self) -> datetime:
        """Return the time of the last change of `ready`, or `created_at` if none is known."""
        return (self.pod and self.pod.ready_changed_at) or self.created_at

    @property
    def terminating(self) -> bool:
        return bool(self.pod and self.pod.terminating)

    @property
    def unschedulable(self) -> str | None:
        return self.pod.unschedulable if self.pod else None

    @property
    def node(self) -> str | None:
        return self.pod.node if self.pod else None

    @property
    def revision(self) -> str:
        return self.pod.revision if self.pod else ""

    @property
    def containers(self) -> tuple[Container, ...]:
        return self.pod.containers if self.pod else ()

    @property
    def restarts(self) -> int:
        return self.pod.restarts if self.pod else 0


class Observations(Model):
    """The collectors' results, by key. Those that many modules read are typed fields, and all others are in `results`.

    A field is None if it was not needed, is out of scope, or failed (see `gaps`).
    """

    pods: tuple[Pod, ...] | None = None  # None unless the hosts were listed
    machines: tuple[Host, ...] | None = None  # the hosts that have no pod
    traffic: Traffic | None = None
    last_hour: Traffic | None = None  # collected only if a pod is idle, or after a rollout
    latency: Latency | None = None
    usage: Usage | None = None
    history: RequestHistory | None = None
    revisions: tuple[Revision, ...] | None = None  # oldest first
    config_maps: tuple[ConfigMap, ...] | None = None
    nodes: tuple[Node, ...] | None = None
    budgets: tuple[PodDisruptionBudget, ...] | None = None
    events: tuple[KubernetesEvent, ...] | None = None
    lock: FixLock | None = None
    omitted_pods: tuple[Pod, ...] | None = None  # named by the request, but not among the workload's live pods
    deleted_pods: tuple[str, ...] | None = None  # named by the request, but no longer existing
    # From the conditional collectors:
    dependencies: tuple[WorkloadSummary, ...] | None = None
    depends_on: tuple[Target, ...] | None = None  # includes transitive dependencies
    origin_ranking: OriginRanking | None = None
    traces: TraceSample | None = None
    stored_logs: tuple[Log, ...] | None = None
    scaling_events: tuple[KubernetesEvent, ...] | None = None
    throttling: Gauge | None = None
    autoscaler: Autoscaler | None = None
    backlog: QueueBacklog | None = None
    node_signals: dict[NodeSignal, Gauge] | None = None
    neighbours: tuple[WorkloadSummary, ...] | None = None
    # From the guard collectors:
    application: Application | None = None
    old_config_maps: tuple[ConfigMap, ...] | None = None
    node_requests: dict[str, Resources] | None = None  # by node
    quotas: tuple[Quota, ...] | None = None
    admission: Admission | None = None
    scheduled_pods: tuple[ScheduledPod, ...] | None = None  # of the namespace
    permission_blocker: str | None = None  # why RBAC would deny the action's writes
    results: dict[str, JsonValue] = {}
    succeeded: dict[str, bool] = {}  # by the key of each collector that has run
    gaps: tuple[Gap, ...] = ()

    @classmethod
    def from_hosts(cls, hosts: Sequence[Host]) -> Observations:
        machines = tuple(host for host in hosts if not host.pod)
        return cls(pods=tuple(host.pod for host in hosts if host.pod), machines=machines or None)

    @property
    def hosts(self) -> list[Host]:
        """Return the listed hosts, including terminating ones, without measurements."""
        return [*map(Host.from_pod, self.pods or ()), *(self.machines or ())]

    def merge(self, other: Observations) -> Observations:
        present_fields = {name: value for name, value in other if value is not None}
        succeeded = {key: value and self.succeeded.get(key, True) for key, value in other.succeeded.items()}
        combined = {
            "gaps": self.gaps + other.gaps,
            "results": self.results | other.results,
            "succeeded": self.succeeded | succeeded,
        }
        return self.model_copy(update=present_fields | combined)


class PeerBaseline(Model):
    """The thresholds and sibling values against which one pod is compared."""

    at: datetime
    limits: Thresholds
    timing: Timing | None  # of the faster siblings
    slowest_normal: Timing | None = None  # a high percentile of the siblings that are not outliers
    quantile: float | None
    idle_threshold: float = 0  # request count in `recent_seconds`
    recent_seconds: int = MIN_RECENT_SECONDS  # samples within this window are current


class Snapshot(Model):
    """The service-level measurements at one time. None means unknown."""

    at: datetime
    ready: int | None
    desired: int
    seconds: int | None = None
    requests: float | None = None
    error_ratio: float | None = None
    mean_latency: float | None = None

    @property
    def rate(self) -> float | None:
        return self.requests / self.seconds if self.requests is not None and self.seconds else None


class Baseline(Model):
    rate: float | None = None
    quiet_rate: float | None = None  # unaffected by a surge that has lasted most of the hour
    error_ratio: float | None = None
    mean_latency: float | None = None


class Diagnosis(Model):
    workload: Workload
    observations: Observations
    hosts: tuple[Host, ...]
    peer_baseline: PeerBaseline
    snapshot: Snapshot
    baseline: Baseline
    symptoms: tuple[Symptom, ...]  # service-level symptoms
    flagged_pods: tuple[str, ...]  # names of anomalous pods, failing pods first

    @property
    def pods(self) -> list[Pod]:
        return [host.pod for host in self.hosts if host.pod]

    @property
    def severe(self) -> bool:
        return bool(self.symptoms or self.flagged_pods)

    @property
    def needs_checks(self) -> bool:
        return self.workload.target.kind == "Node" or (self.severe and bool(self.hosts))


class HostTask(Model):
    """The payload of one `Send`."""

    host: Host
    peer_baseline: PeerBaseline
    read_logs: bool
    platform: str = KUBERNETES


class HostCheck(Model):
    host: Host
    symptoms: tuple[Symptom, ...]
    logs: tuple[Log, ...] = ()
    log_gap: str | None = None

    @property
    def kinds(self) -> frozenset[SymptomKind]:
        return frozenset(symptom.kind for symptom in self.symptoms)

    @property
    def suspect(self) -> Suspect:
        host = self.host
        return Suspect(name=host.name, uid=host.uid, node=host.node, symptoms=self.symptoms, log_refs=host.log_refs)


Cause = str  # docs/verdicts.md lists the built-in causes; plug-ins may add more
Remedy = str  # an action name, or one of the values below
ADVISORY_REMEDIES = ("mend_config", "make_room", "wait", "reroute", "hand_over", "look_outside")


class Finding(Model):
    cause: Cause
    remedy: Remedy
    weight: int
    headline: str
    claims: tuple[Claim, ...]
    next_step: str = ""
    command: str | None = None
    origin: Origin | None = None
    check_again_at: datetime | None = None
    yields_to: tuple[Cause, ...] = ()  # excluded from scoring if one of these causes is also found
    ties_with: tuple[Cause, ...] = ()  # if one of these causes is also found, caps `weight` at that one's


class Suspect(Model):
    name: str
    uid: str
    node: str | None
    symptoms: tuple[Symptom, ...]
    log_refs: tuple[LogRef, ...] = ()


class Verdict(Model):
    cause: Cause
    severe: bool
    headline: str
    snapshot: Snapshot
    baseline: Baseline
    claims: tuple[Claim, ...] = ()  # the claims shown on the card
    details: tuple[Claim, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    gaps: tuple[Gap, ...] = ()
    blockers: tuple[str, ...] = ()  # why a potentially useful fix is not offered
    next_step: str = ""
    command: str | None = None  # for the operator to run manually
    origin: Origin | None = None
    candidates: tuple[Target, ...] = ()  # possible origins, if the evidence is too weak to select one
    depends_on: tuple[Target, ...] = ()
    deployed_at: datetime | None = None
    signal: ChartSignal | None = None  # the signal to chart
    check_again_at: datetime | None = None

    @property
    def evidence(self) -> list[Claim]:
        """Return all distinct claims, with `claims` before `details`."""
        return list(dict.fromkeys([*self.claims, *self.details]))

    @property
    def is_all_clear(self) -> bool:
        return self.cause in ("healthy", "nothing_found", "recovered")
