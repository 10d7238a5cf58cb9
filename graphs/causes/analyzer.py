"""The `analyzer` decorator, and the predicates that select the cases to which an analyzer applies."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from graphs.analysis.case import Case, CaseCollector
from graphs.analysis.collector import MissingResultError
from graphs.models.diagnosis import Finding

type Detector = Callable[[Case], Finding | None]


def is_node(case: Case) -> bool:
    return case.target.kind == "Node"


def is_severe_workload(case: Case) -> bool:
    """Return whether the target is a workload with pods and symptoms. Only such a case can get a fix."""
    return not is_node(case) and case.diagnosis.needs_checks


def has_healthy_pods(case: Case) -> bool:
    """Return whether the target is a workload with pods and no symptoms."""
    return not is_node(case) and bool(case.diagnosis.hosts) and not case.diagnosis.severe


def has_no_pods(case: Case) -> bool:
    """Return whether the target is a workload whose pod list was readable and has no live pod."""
    return not is_node(case) and not case.diagnosis.hosts and case.observations.pods is not None


@dataclass(frozen=True)
class Analyzer:
    detect: Detector
    collectors: Sequence[CaseCollector[Any]] = ()
    applies_to: Callable[[Case], bool] = is_severe_workload

    def __call__(self, case: Case) -> Finding | None:
        """Return the finding for `case`, or None if `detect` asks for a result that `case` lacks."""
        try:
            return self.detect(case)
        except MissingResultError:
            return None


def analyzer(
    *, collectors: Sequence[CaseCollector[Any]] = (), applies_to: Callable[[Case], bool] = is_severe_workload
) -> Callable[[Detector], Analyzer]:
    """Return a decorator that turns a detector function into an `Analyzer` that reads `collectors`.

    `collectors` run only if `applies_to` accepts the case, so `applies_to` may use only the initial collectors.
    """
    return lambda detect: Analyzer(detect, tuple(collectors), applies_to)


def load_analyzer(module_name: str) -> Analyzer:
    """Return the only `@analyzer` function of the module `module_name`, or else its only public function."""
    members = [value for name, value in vars(import_module(module_name)).items() if not name.startswith("_")]
    decorated = [value for value in members if isinstance(value, Analyzer) and value.detect.__module__ == module_name]
    functions = [value for value in members if inspect.isfunction(value) and value.__module__ == module_name]
    if len(candidates := decorated or [Analyzer(function) for function in functions]) != 1:
        raise ValueError(f"Module {module_name} must define exactly one analyzer, but defines {len(candidates)}.")
    return candidates[0]
