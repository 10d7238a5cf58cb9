"""The kinds of target, with the platform and the capabilities of each."""

from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import AfterValidator

KUBERNETES = "kubernetes"


@dataclass(frozen=True)
class KindTraits:
    platform: str = KUBERNETES  # a key of `Context.platforms`
    is_replicated: bool = False  # it keeps a desired number of long-running hosts
    recreates_hosts: bool = False  # an evicted host is replaced by one with a new UID
    has_request_metrics: bool = True
    is_batch: bool = False  # its hosts run to completion
    reuses_host_names: bool = False  # a replacement has the name, and so the series, of its predecessor
    has_quorum: bool = False  # its hosts may be the members of a consensus group
    is_node_bound: bool = False  # a replacement must run on the same node
    has_replica_sets: bool = False


_REPLICATED = KindTraits(is_replicated=True, recreates_hosts=True)
KINDS: dict[str, KindTraits] = {
    "Deployment": replace(_REPLICATED, has_replica_sets=True),
    "StatefulSet": replace(_REPLICATED, reuses_host_names=True, has_quorum=True),
    "DaemonSet": replace(_REPLICATED, is_node_bound=True),
    "Rollout": replace(_REPLICATED, has_replica_sets=True),
    "Job": KindTraits(is_batch=True),
    "CronJob": KindTraits(is_batch=True),
    "Pod": KindTraits(),
    "Node": KindTraits(has_request_metrics=False),
}


def _validate_kind(kind: str) -> str:
    if kind not in KINDS:
        raise ValueError(f"kind {kind!r} is not one of {', '.join(KINDS)}")
    return kind


Kind = Annotated[str, AfterValidator(_validate_kind)]
