"""Computes the resources that a pod consumes from its node and its quota, as the scheduler does."""

from collections import Counter
from functools import lru_cache

from kubernetes.utils.quantity import parse_quantity

from graphs.models.cluster import Resources
from graphs.models.kubernetes.pods import ContainerSpec, PodSpec, PodStatus, Quantities, ResourceRequirements


@lru_cache(maxsize=1024)
def parse_amount(text: str) -> float:
    return float(parse_quantity(text))  # type: ignore[no-untyped-call]


def parse_quantities(amounts: Quantities) -> Resources:
    """Return `amounts` parsed and keyed by qualified name: a node or a quota may write `cpu` for `requests.cpu`."""
    qualified_names = {name: "pods" if name in ("pods", "count/pods") else f"requests.{name}" for name in amounts}
    return {
        key if key.startswith(("requests.", "limits.")) else qualified_names[key]: parse_amount(amount)
        for key, amount in amounts.items()
    }


def _parse_requirements(requirements: ResourceRequirements) -> Counter[str]:
    """Return `requirements` with quota keys, such as `requests.cpu`. A missing request defaults to the limit."""
    kinds = {"requests": {**requirements.limits, **requirements.requests}, "limits": requirements.limits}
    return Counter(
        {f"{kind}.{name}": parse_amount(text) for kind, amounts in kinds.items() for name, text in amounts.items()}
    )


def compute_pod_resources(spec: PodSpec, status: PodStatus | None = None) -> Resources:
    """Return the resources that the pod with `spec` consumes. `status` is None for a template. During a resize, the
    larger of the requested and actual sizes counts."""

    def parse_container(container: ContainerSpec) -> Counter[str]:
        amounts = _parse_requirements(container.resources)
        actual = status and status.get_container(container.name).resources
        return amounts | _parse_requirements(actual) if actual and actual != container.resources else amounts

    # Init containers run one at a time, concurrently with the sidecars listed before them.
    running: Counter[str] = Counter()
    init_peak: Counter[str] = Counter()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            running.update(parse_container(container))
        else:
            init_peak |= running + parse_container(container)
    for container in spec.containers:
        running.update(parse_container(container))
    total: Resources = {"pods": 1, **(running | init_peak)}

    # A pod-level limit is the default request only where no container requests that resource.
    explicit = {f"requests.{name}" for name in spec.resources.requests}
    for key, amount in _parse_requirements(spec.resources).items():
        if key.startswith("limits.") or key in explicit or key not in total:
            total[key] = amount
    for name, text in spec.overhead.items():
        total[f"requests.{name}"] = total.get(f"requests.{name}", 0) + parse_amount(text)
        if f"limits.{name}" in total:
            total[f"limits.{name}"] += parse_amount(text)
    return total
