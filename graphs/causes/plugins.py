"""Loads user-defined analyzers from the entry points of installed packages, and isolates their exceptions."""

import asyncio
from collections.abc import Collection
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from graphs.actions import ACTIONS
from graphs.analysis.case import Case, CaseCollector
from graphs.analysis.collector import Collector
from graphs.analysis.comparison import describe_suspects, format_unclear_headline
from graphs.causes.analyzer import Analyzer
from graphs.errors import BackendError
from graphs.masking import build_excerpt
from graphs.models.diagnosis import ADVISORY_REMEDIES, Finding, Observations
from graphs.ports import ReadContext

ENTRY_POINT_GROUP = "triaged.causes"
PLUGIN_ERROR_WEIGHT = 100
PLUGIN_ERRORS = (Exception, SystemExit)  # another package's code can raise anything
FETCH_TIMEOUT_SECONDS = 30
MAX_ERROR_LENGTH = 300


def load_plugins(built_in_collectors: Collection[Collector[Any, Any]]) -> list[Analyzer]:
    """Return the analyzers of the installed plug-ins. A plug-in's own collector may not reuse an existing key.

    A plug-in may use any of `built_in_collectors` unchanged.
    """
    collectors_by_key = dict.fromkeys(Observations.model_fields) | {item.key: item for item in built_in_collectors}

    def register_collector(collector: CaseCollector[Any]) -> CaseCollector[Any]:
        if collector in built_in_collectors:
            return collector
        if collectors_by_key.setdefault(collector.key, collector) is not collector:
            raise ValueError(f"collector key {collector.key!r} is already in use")
        return _wrap_collector(collector)

    def load_plugin(entry_point: EntryPoint) -> Analyzer:
        try:
            plugin = loaded if isinstance(loaded := entry_point.load(), Analyzer) else Analyzer(loaded)
            plugin = replace(plugin, collectors=[register_collector(collector) for collector in plugin.collectors])
        except PLUGIN_ERRORS as error:
            load_error = error
            return Analyzer(lambda case: _build_error_finding(case, entry_point, load_error))
        return _wrap_analyzer(entry_point, plugin)

    return [load_plugin(item) for item in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda item: item.name)]


def _wrap_collector(collector: CaseCollector[Any]) -> CaseCollector[Any]:
    """Return `collector` with a timeout and a check of its result type. Any exception becomes a gap."""

    async def fetch_result(context: ReadContext, case: Case) -> object:
        try:
            async with asyncio.timeout(FETCH_TIMEOUT_SECONDS):
                result = await collector.fetch(context, case) if collector.is_needed(case) else None
            return None if result is None else collector.adapter.validate_python(result)
        except PLUGIN_ERRORS as error:
            reason = str(error) if isinstance(error, BackendError) else f"{type(error).__name__}: {error}"
            raise BackendError(build_excerpt(reason, MAX_ERROR_LENGTH)) from error

    return replace(collector, fetch=fetch_result, is_needed=lambda case: True)


def _wrap_analyzer(entry_point: EntryPoint, plugin: Analyzer) -> Analyzer:
    def applies_to(case: Case) -> bool:
        try:
            return bool(plugin.applies_to(case))
        except PLUGIN_ERRORS:
            return True  # `detect_fault` reports the error

    def detect_fault(case: Case) -> Finding | None:
        try:
            finding = plugin(case) if plugin.applies_to(case) else None
            return None if finding is None else _validate_remedy(Finding.model_validate(finding))
        except PLUGIN_ERRORS as error:
            return _build_error_finding(case, entry_point, error)

    return Analyzer(detect_fault, plugin.collectors, applies_to)


def _build_error_finding(case: Case, entry_point: EntryPoint, error: BaseException) -> Finding:
    """Return a finding that reports `error` and blocks all fixes, because the plug-in might have blocked them."""
    problem = f"The cause {entry_point.name} failed with {type(error).__name__}: {error}"
    claim = case.claim(build_excerpt(problem, MAX_ERROR_LENGTH), source=entry_point.value)
    return Finding(
        cause="unclear",
        remedy="look_outside",
        weight=PLUGIN_ERROR_WEIGHT,
        headline=format_unclear_headline(case),
        claims=(claim, *describe_suspects(case)),
        next_step="Mend or uninstall that package. Until then nothing is proposed.",
    )


def _validate_remedy(finding: Finding) -> Finding:
    if finding.remedy not in (known_remedies := (*ACTIONS, *ADVISORY_REMEDIES)):
        raise ValueError(f"its remedy must be one of {', '.join(known_remedies)}")
    return finding
