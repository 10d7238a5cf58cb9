"""Kubernetes objects, reduced to the fields that decisions use."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from graphs.models.base import Model
from graphs.models.controllers import Canary, GitOps, JobRun
from graphs.models.kinds import KINDS, Kind, KindTraits

# Generated name suffixes contain no vowels, so "web-api" cannot be a pod of "web".
GENERATED_NAME_CHARACTER = "[bcdfghjklmnpqrstvwxz2456789]"
MAX_NAME_PREFIX_LENGTH = 58


class Target(Model):
    """A workload, or a node. A node has no namespace."""

    namespace: str
    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"{self.namespace or 'node'}/{self.name}"

    @property
    def traits(self) -> KindTraits:
        return KINDS[self.kind]

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.kind.lower()}/{self.name}".removeprefix("/")

    @property
    def pod_pattern(self) -> str:
        """Return an RE2-compatible regular expression for the workload's pod names, including those of deleted pods."""
        if self.kind in ("Pod", "Node"):
            return _escape_dots(self.name)
        if self.traits.is_batch:  # a CronJob's Job and an indexed Job's pod each append a number
            return _escape_dots(self.name[:MAX_NAME_PREFIX_LENGTH]) + f"[-0-9]*{GENERATED_NAME_CHARACTER}{{5}}"
        if self.kind == "StatefulSet":
            return _escape_dots(f"{self.name}-") + "[0-9]+"
        prefix = _escape_dots(f"{self.name}-"[:MAX_NAME_PREFIX_LENGTH])
        remaining_length = MAX_NAME_PREFIX_LENGTH - len(self.name) - 1
        if self.kind == "DaemonSet" or remaining_length <= 0:
            return f"{prefix}{GENERATED_NAME_CHARACTER}{{5}}"
        dash = "-" if remaining_length > 10 else "-?"  # a long name truncates the template hash
        return f"{prefix}{GENERATED_NAME_CHARACTER}{{1,10}}{dash}{GENERATED_NAME_CHARACTER}{{5}}"


def _escape_dots(name: str) -> str:
    return name.replace(".", r"\.")


class Requirement(Model):
    """One condition of a label selector."""

    key: str
    operator: str = "In"
    values: tuple[str, ...] = ()

    def matches_labels(self, labels: Mapping[str, str]) -> bool:
        match self.operator:
            case "In":
                return labels.get(self.key) in self.values
            case "NotIn":
                return labels.get(self.key) not in self.values
            case "Gt" | "Lt":
                label, bound = labels.get(self.key, ""), self.values[0]
                if not (label.removeprefix("-").isdecimal() and bound.removeprefix("-").isdecimal()):
                    return False
                return int(label) > int(bound) if self.operator == "Gt" else int(label) < int(bound)
            case "DoesNotExist":
                return self.key not in labels
            case _:
                return self.key in labels


Selector = tuple[Requirement, ...]


def matches_selector(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.matches_labels(labels) for requirement in selector)


CORDON_TAINT = "node.kubernetes.io/unschedulable"
NODE_NAME_KEY = "metadata.name"  # the node selector key for the node's name


class Taint(Model):
    key: str
    value: str = ""
    effect: str


class Toleration(Model):
    key: str = ""
    value: str | None = None  # None means the operator Exists
    effect: str = ""

    def tolerates_taint(self, taint: Taint) -> bool:
        return self.key in ("", taint.key) and self.effect in ("", taint.effect) and self.value in (None, taint.value)


Resources = dict[str, float]  # keyed as in a quota: pods, requests.cpu, limits.memory and so on


class TopologyRule(Model):
    """A `DoNotSchedule` topology spread constraint, or a required pod affinity or anti-affinity term."""

    kind: Literal["spread", "affinity", "anti_affinity"]
    topology_key: str
    selector: Selector
    match_label_keys: tuple[str, ...] = ()
    max_skew: int = 1
    min_domains: int = 1
    honors_affinity: bool = False  # exclude nodes that the pod's node affinity does not select
    honors_taints: bool = False  # exclude nodes with a taint that the pod does not tolerate


class PodTemplate(Model):
    """The template from which a replacement pod is created."""

    mutable_images: tuple[str, ...] = ()
    empty_dirs: tuple[str, ...] = ()
    config_maps: dict[str, bool] = {}  # name -> whether it is required
    secrets: tuple[str, ...] = ()  # names of the required Secrets
    node_selectors: tuple[Selector, ...] = ((),)  # a node must match one of them
    tolerations: tuple[Toleration, ...] = ()
    resources: Resources = {"pods": 1}
    one_per_node: bool = False  # it binds a host port
    topology_rules: tuple[TopologyRule, ...] = ()
    required_objects: tuple[tuple[str, str], ...] = ()  # kind and name: its ServiceAccount, claims and classes
    claim_templates: tuple[str, ...] = ()  # of a StatefulSet
    always_pulls: bool = False
    hosts: tuple[str, ...] = ()  # host names in its environment variables


class Workload(Model):
    target: Target
    uid: str
    desired: int
    selector: Selector
    template: PodTemplate = PodTemplate()
    spec_pending: bool = False  # the controller has not observed the latest generation
    rolled_out_at: datetime | None = None
    create_failure: str | None = None
    paused: bool = False
    managed_by: str | None = None  # the operator resource that owns it
    has_manual_updates: bool = False  # the update strategy is OnDelete or has a partition
    gitops: GitOps | None = None
    canary: Canary | None = None
    job: JobRun | None = None


class Container(Model):
    name: str
    restarts: int = 0
    started_at: datetime | None = None  # None unless it is running
    waiting: str | None = None
    message: str = ""
    terminated_at: datetime | None = None
    termination_reason: str | None = None
    last_run_seconds: float | None = None
    memory_limit: float | None = None
    cpu_limit: float | None = None

    @property
    def missing_config_message(self) -> str | None:
        """Return the kubelet's message if the container waits for a missing Secret, ConfigMap or key, else None."""
        is_missing = "not found" in self.message or "couldn't find key" in self.message
        return self.message if self.waiting == "CreateContainerConfigError" and is_missing else None


LogRef = tuple[str, bool]  # (container name, whether it is the previous instance's log)


class Pod(Model):
    namespace: str
    name: str
    uid: str
    node: str | None
    revision: str
    labels: dict[str, str]
    created_at: datetime
    ready: bool
    ready_changed_at: datetime | None = None
    deletion_timestamp: datetime | None = None  # the end of the grace period, if it is being deleted
    unschedulable: str | None = None
    failed: bool = False  # only a Job retains failed pods
    owner: Target | None = None  # set when listing the pods of a node
    containers: tuple[Container, ...]

    @property
    def terminating(self) -> bool:
        return self.deletion_timestamp is not None

    @property
    def restarts(self) -> int:
        return sum(container.restarts for container in self.containers)

    @property
    def log_refs(self) -> tuple[LogRef, ...]:
        """Return one log reference per container that has run, plus one for the previous instance after a restart."""
        current = [(item.name, False) for item in self.containers if item.started_at or item.terminated_at]
        return (*current, *((item.name, True) for item in self.containers if item.restarts))

    @property
    def started_at(self) -> datetime:
        """Return the start time of the most recently started container, or `created_at` if none is running."""
        return max((item.started_at for item in self.containers if item.started_at), default=self.created_at)


class Node(Model):
    name: str
    uid: str = ""
    address: str = ""
    allocatable: Resources = {}
    cordoned_by_bot: bool = False
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()  # includes the cordon taint
    problems: tuple[str, ...] = ()

    @property
    def cordoned(self) -> bool:
        return any(taint.key == CORDON_TAINT for taint in self.taints)

    def copy_with_cordon(self) -> Node:
        return self.model_copy(update={"taints": (*self.taints, Taint(key=CORDON_TAINT, effect="NoSchedule"))})


class Quota(Model):
    name: str
    remaining: Resources


class PodDisruptionBudget(Model):
    name: str
    selector: Selector
    disruptions_allowed: int
    current_healthy: int
    desired_healthy: int
    expected_pods: int = 0
    always_evicts_unhealthy: bool = False


class KubernetesEvent(Model):
    object_name: str
    reason: str
    message: str
    at: datetime


class Revision(Model):
    hash: str
    number: int
    created_at: datetime
    template: PodTemplate = PodTemplate()
    differences: tuple[str, ...] = ()  # from the newest revision; empty after a plain `rollout restart`


class ConfigMap(Model):
    name: str
    edited_at: datetime


class Log(Model):
    pod: str
    container: str
    previous: bool
    text: str
