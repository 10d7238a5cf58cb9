"""The inputs that decide whether the API server admits a new pod and the scheduler places it."""

from datetime import datetime

from graphs.models.base import Model
from graphs.models.cluster import Resources, Selector


class AdmissionRule(Model):
    """A webhook or a policy that applies to new pods in the workload's namespace."""

    name: str  # includes its kind
    changed_at: datetime
    object_selector: Selector = ()
    fails_closed: bool = False  # a webhook with `failurePolicy: Fail`
    is_conditional: bool = False  # it has `matchConditions`, which are not evaluated
    service: str | None = None  # namespace/name; None for a policy or a webhook with a URL
    ready_endpoints: tuple[str, ...] | None = None  # pod UIDs, or else addresses; None if unknown


class Admission(Model):
    """The admission rules and missing objects that could reject a workload's next pod."""

    rules: tuple[AdmissionRule, ...] = ()
    missing_objects: tuple[str, ...] = ()  # kind and name of each required object that does not exist
    forbidden_kinds: tuple[str, ...] = ()  # kinds that the credentials may not read
    pod_resources: Resources = {}  # of a running pod, including overhead, defaults and injected containers


class ScheduledPod(Model):
    """A pod that counts towards a topology rule."""

    uid: str
    node: str
    labels: dict[str, str]
