"""The schema that all kinds of workload share, and the domain's `Workload` and `Autoscaler` derived from schemas."""

from datetime import datetime, timedelta

from graphs.models.calls import WorkloadListItem
from graphs.models.cluster import PodTemplate, Selector, Target, Workload
from graphs.models.controllers import Autoscaler, Canary, JobRun
from graphs.models.kubernetes import KubernetesSchema, MaskedLabels, ObjectStatus
from graphs.models.kubernetes.base import LabelSelector, read_nested
from graphs.models.kubernetes.workloads import AutoscalerObject
from integrations.kubernetes.gitops import detect_gitops
from integrations.kubernetes.managed_fields import ManagedObject
from integrations.kubernetes.reader import has_masked_value
from integrations.kubernetes.templates import TemplateSpec, build_template


class ClaimTemplate(KubernetesSchema):
    name: str = read_nested("", "metadata", "name")


class WorkloadSpec(KubernetesSchema):
    replicas: int = 1
    selector: LabelSelector | None = None
    pod_labels: MaskedLabels = read_nested(frozendict(), "template", "metadata", "labels")
    pod_spec: TemplateSpec | None = read_nested(None, "template", "spec")  # a Rollout may use a Deployment's instead
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()
    paused: bool = False
    progress_deadline_seconds: int = 600
    update_type: str = read_nested("", "updateStrategy", "type")
    update_partition: int = read_nested(0, "updateStrategy", "rollingUpdate", "partition")
    canary_steps: tuple[KubernetesSchema, ...] = read_nested((), "strategy", "canary", "steps")


class WorkloadStatus(ObjectStatus):
    observed_generation: str | None = None  # an integer, except in a Rollout
    ready_replicas: int = 0
    desired_number_scheduled: int = 0  # this and the next are a DaemonSet's
    number_ready: int = 0
    selector: str = ""  # this and the rest are a Rollout's
    phase: str = "Progressing"
    current_pod_hash: str = ""
    stable_hash: str = read_nested("", "stableRS")
    current_step_index: int = 0
    analysis: str = read_nested("", "canary", "currentStepAnalysisRunStatus", "status")


class WorkloadObject(ManagedObject):
    """A Deployment, StatefulSet, DaemonSet, Rollout or Job."""

    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()

    @property
    def selector(self) -> Selector:
        """The selector's requirements, without those that contain a secret. The result may match objects of other
        workloads, so the caller must check each object's owner."""
        labels = dict(pair.partition("=")[::2] for pair in self.status.selector.split(",") if "=" in pair)
        declared = self.spec.selector.requirements if self.spec.selector else ()
        requirements = declared or LabelSelector(match_labels=labels).requirements
        return tuple(term for term in requirements if not has_masked_value(term))

    @property
    def rolled_out_at(self) -> datetime | None:
        """The time at which the rollout last advanced, or None if unknown. A timeout or a pause also updates the
        `Progressing` condition, and does not count as progress."""
        progress = self.status.get_condition("Progressing")
        if not progress.last_update_time or progress.reason.endswith(("Paused", "Resumed")):
            return None
        has_timed_out = progress.reason == "ProgressDeadlineExceeded"
        return progress.last_update_time - timedelta(seconds=self.spec.progress_deadline_seconds * has_timed_out)

    def get_desired_count(self, kind: str) -> int:
        return {"DaemonSet": self.status.desired_number_scheduled, "Job": 0}.get(kind, self.spec.replicas)


class ManagedAutoscaler(ManagedObject, AutoscalerObject):
    pass


def build_workload(kind: str, item: WorkloadObject) -> Workload:
    spec, failure = item.spec, item.status.get_condition("ReplicaFailure")
    claims = tuple(claim.name for claim in spec.volume_claim_templates)
    return Workload(
        target=Target(namespace=item.namespace, kind=kind, name=item.name),
        uid=item.metadata.uid,
        desired=item.get_desired_count(kind),
        selector=item.selector,
        template=build_template(spec.pod_spec, claims) if spec.pod_spec and spec.pod_spec.containers else PodTemplate(),
        spec_pending=kind != "Job" and str(item.metadata.generation) != str(item.status.observed_generation),
        rolled_out_at=item.rolled_out_at,
        create_failure=failure.message if failure.is_true else None,
        paused=spec.paused,
        managed_by=item.managed_by,
        has_manual_updates=spec.update_type == "OnDelete" or bool(spec.update_partition),
        gitops=detect_gitops(kind, item.metadata),
        canary=_build_canary(item),
        job=_build_job_run(item) if kind == "Job" else None,
    )


def build_list_item(kind: str, item: WorkloadObject) -> WorkloadListItem:
    return WorkloadListItem(
        target=Target(namespace=item.namespace, kind=kind, name=item.name),
        labels=item.spec.pod_labels or {term.key: term.values[0] for term in item.selector if term.values},
        hosts=item.spec.pod_spec.hosts if item.spec.pod_spec else (),
        desired=item.get_desired_count(kind),
        ready=item.status.number_ready if kind == "DaemonSet" else item.status.ready_replicas,
        rolled_out_at=item.rolled_out_at,
    )


def _build_canary(item: WorkloadObject) -> Canary | None:
    status, steps = item.status, item.spec.canary_steps
    if not status.current_pod_hash or status.stable_hash in ("", status.current_pod_hash):
        return None
    step = f" at step {status.current_step_index + 1} of {len(steps)}" if steps else ""
    analysis = f"; its analysis is {status.analysis}" if status.analysis else ""
    return Canary(revision=status.current_pod_hash, progress=f"The Rollout is {status.phase}{step}{analysis}")


def _build_job_run(job: WorkloadObject) -> JobRun:
    if (condition := job.status.get_condition("Failed")).is_true:
        reason = condition.message or condition.reason
        return JobRun(name=job.name, state="failed", reason=reason, at=condition.last_transition_time)
    if (condition := job.status.get_condition("Complete")).is_true:
        return JobRun(name=job.name, state="succeeded", at=condition.last_transition_time)
    return JobRun(name=job.name, state="running", at=job.metadata.creation_timestamp)


def build_autoscaler(item: ManagedAutoscaler) -> Autoscaler:
    limited = item.status.get_condition("ScalingLimited")
    return Autoscaler(
        name=item.name,
        uid=item.metadata.uid,
        minimum=item.spec.min_replicas,
        maximum=item.spec.max_replicas,
        current=item.status.current_replicas,
        desired=item.status.desired_replicas,
        is_limited_by_maximum=limited.is_true and limited.reason == "TooManyReplicas",
        managed_by=item.managed_by,
        gitops=detect_gitops("HorizontalPodAutoscaler", item.metadata),
    )
