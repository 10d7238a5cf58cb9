"""`Collector`: one read from a backend, with the key of its result and the RBAC rules that it needs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Protocol, TypeForm

from pydantic import JsonValue, TypeAdapter

from graphs.errors import BackendError
from graphs.masking import mask_secrets
from graphs.models.cluster import Target
from graphs.models.diagnosis import Gap, Observations
from graphs.models.kinds import KUBERNETES
from graphs.models.rbac import RbacRule
from graphs.ports import ReadContext


class MissingResultError(LookupError):
    """A collector failed, was not needed or has not run."""


class HasTarget(Protocol):
    @property
    def target(self) -> Target: ...


@dataclass(frozen=True, eq=False)
class Collector[T, Input: HasTarget]:
    """Reads a `T` for an `Input`: a `Workload` before the diagnosis exists, and a `Case` afterwards.

    `fetch` raises `BackendError` on failure. To report several results or a partial one, it returns `Observations`.
    """

    key: str  # checkpoints and recordings store the result under it
    title: str  # names the data in a gap or a blocker
    result_type: TypeForm[T]
    fetch: Callable[[ReadContext, Input], Awaitable[T | Observations | None]]
    rbac_rules: tuple[RbacRule, ...] = ()
    is_needed: Callable[[Input], object] = lambda subject: True  # if false, it succeeds without a request
    platform: str | None = KUBERNETES  # it neither runs nor succeeds for a target of another platform; None means any

    async def run(self, context: ReadContext, subject: Input) -> Observations:
        """Fetch the result for `subject` and return it as `Observations`, with a gap if the backend fails."""
        if self.platform not in (None, subject.target.traits.platform):
            return Observations()
        try:
            result = await self.fetch(context, subject) if self.is_needed(subject) else None
        except BackendError as error:
            return self.build_gaps(str(error))
        return Observations(succeeded={self.key: True}).merge(self._store_result(result))

    def build_gaps(self, *reasons: str) -> Observations:
        """Return one gap for each of `reasons`. Any gap marks this collector as failed."""
        gaps = tuple(Gap(what=self.title, reason=reason) for reason in reasons)
        return Observations(gaps=gaps, succeeded={self.key: not gaps})

    def load_result(self, observations: Observations) -> T:
        """Return this collector's result in `observations`, or raise `MissingResultError`."""
        is_field = self.key in Observations.model_fields
        stored = getattr(observations, self.key) if is_field else observations.results.get(self.key)
        if stored is None:
            raise MissingResultError(f"Collector {self.key!r} has no result.")
        return self.adapter.validate_python(stored)

    @cached_property
    def adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(self.result_type)

    def _store_result(self, result: T | Observations | None) -> Observations:
        if result is None or isinstance(result, Observations):
            return result or Observations()
        if self.key in Observations.model_fields:
            return Observations.model_validate({self.key: result})
        stored = self.adapter.dump_python(result, mode="json", by_alias=True)
        return Observations(results={self.key: _mask_strings(stored)})


def _mask_strings(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return {key: _mask_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask_strings(item) for item in value]
    return mask_secrets(value) if isinstance(value, str) else value


async def run_collectors[Input: HasTarget](
    context: ReadContext, subject: Input, collectors: Iterable[Collector[Any, Input]]
) -> Observations:
    """Run `collectors` concurrently for `subject`, and return their merged results."""
    results = await asyncio.gather(*(collector.run(context, subject) for collector in collectors))
    return reduce(Observations.merge, results, Observations())
