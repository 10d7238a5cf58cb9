"""Resolves a user-supplied name to a target, its workload and its pods."""

import re

from graphs import targets
from graphs.errors import BackendError, DeclinedError
from graphs.formatting import format_list
from graphs.masking import mask_secrets
from graphs.models.cluster import Pod, Target, Workload
from graphs.models.run import Subject
from graphs.ports import ReadContext


class UnknownNameError(DeclinedError):
    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(problem + hint)
        self.hint = hint


async def resolve_name(context: ReadContext, name: str | Target) -> Target:
    """Resolve `name` (NAME, NAMESPACE/NAME or NAMESPACE/KIND/NAME) exactly, respecting single-namespace mode."""
    if isinstance(name, Target):
        return name
    resolution = await targets.resolve_subject(context, Subject(name=name))
    if resolution.target:
        return resolution.target
    if resolution.lookup_failed:
        raise BackendError(resolution.problem)
    choices = format_list([target.path for target in resolution.choices])
    hint = f" Did you mean: {choices}?" if choices else ""
    if resolution.reason == "unknown_name":
        raise UnknownNameError(mask_secrets(resolution.problem), hint)
    raise DeclinedError(mask_secrets(resolution.problem) + hint)


async def resolve_workload(context: ReadContext, name: str | Target) -> Target:
    if (target := await resolve_name(context, name)).kind == "Node":
        raise DeclinedError(f"{target.name} is a node. Name a workload, or use the tool check.")
    return target


def validate_namespace(context: ReadContext, namespace: str | None) -> None:
    if namespace and context.kubernetes.scope not in (None, namespace):
        raise DeclinedError(f"I look only in the namespace {context.kubernetes.scope}.")


async def fetch_target_workload(context: ReadContext, target: Target) -> Workload:
    if not (workload := await context.get_platform(target).fetch_workload(target)):
        raise DeclinedError(f"{target} no longer exists.", f"{target} 已不存在。")
    return workload


async def fetch_target_pods(context: ReadContext, target: Target) -> list[Pod]:
    return await context.cluster.list_pods(await fetch_target_workload(context, target))


def is_pod_of_target(target: Target, pod_name: str) -> bool:
    """Return whether `pod_name` matches the pod name pattern of `target`, even if the pod was deleted.

    Per-pod metrics need this filter, because they include other workloads with the same name prefix.
    """
    return bool(re.fullmatch(target.pod_pattern, pod_name))
