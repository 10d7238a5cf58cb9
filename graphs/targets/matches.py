"""Candidate targets, and their conversion to a `TargetResolution`."""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import NamedTuple

from graphs.formatting import truncate_text
from graphs.models.cluster import Target
from graphs.models.run import TargetResolution


class TargetMatch(NamedTuple):
    target: Target
    pod_labels: Mapping[str, str] = {}  # empty unless the lookup returned them


def get_unique_targets(matches: Iterable[TargetMatch]) -> list[Target]:
    return sorted({match.target for match in matches}, key=lambda target: target.path)


def build_resolution(matches: Sequence[TargetMatch], description: str) -> TargetResolution:
    """Return a resolution with the single target of `matches`.

    If there is no target or there are several, the resolution has a problem message that names `description`.
    """
    targets, display_text = get_unique_targets(matches), truncate_text(description, 100)
    if len(targets) == 1:
        return TargetResolution(target=targets[0])
    if targets:
        return TargetResolution(problem=f"{len(targets)} workloads match {display_text}.", choices=tuple(targets))
    return TargetResolution(problem=f"No workload matches {display_text}.")


async def gather_lists[T](searches: Iterable[Awaitable[list[T]]]) -> list[T]:
    """Await `searches` concurrently and return their concatenated results."""
    return [item for results in await asyncio.gather(*searches) for item in results]
