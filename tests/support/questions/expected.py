"""Expectations for answers. Each `expect_*` function returns the check for one tool result."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from math import isclose
from typing import NamedTuple

from tests.support.questions.fixture import CRASH_LOOP_RESTARTS, FAILING_SERVICES, ShopFixture

Figures = dict[str, float | str]
MAX_ONSET_INTERVAL = timedelta(minutes=5)


class Expectation(NamedTuple):
    subject: str  # a service of the fixture, or a namespace
    predicate: Callable[[ShopFixture, Figures, str], bool]  # checks the figures and the displayed sentence


class QuestionCase(NamedTuple):
    text: str
    expectations: tuple[Expectation, ...]  # empty if the question must be declined
    thread: str | None = None  # asked in the thread of this service's incident
    origin: str | None = None


def build_case(
    text: str, *expectations: Expectation, thread: str | None = None, origin: str | None = None
) -> QuestionCase:
    return QuestionCase(text, expectations, thread, origin)


def _expect_number(
    name: str, key: str, compute_expected: Callable[[ShopFixture], float], *scales: float
) -> Expectation:
    """Return an expectation that the figure `key` is within 1% of the result of `compute_expected`.

    The answer's sentence must also contain that result, multiplied by one of `scales`, within 6% to allow for rounding.
    """

    def check_result(fixture: ShopFixture, figures: Figures, sentence: str) -> bool:
        expected = compute_expected(fixture)
        numbers = [
            float(number.replace(",", ""))
            for number in re.findall(r"(?<![\w.-])\d[\d,]*(?:\.\d+)?", sentence, re.ASCII)
        ]
        is_in_sentence = any(
            isclose(number, expected * scale, rel_tol=0.06) for number in numbers for scale in scales or [1]
        )
        return key in figures and isclose(float(figures[key]), expected, rel_tol=0.01) and is_in_sentence

    return Expectation(name, check_result)


def expect_errors(name: str, minutes: float = 5) -> Expectation:
    return _expect_number(name, "error_ratio", lambda fixture: fixture.compute_error_ratio(name, minutes), 100)


def expect_latency(name: str, minutes: float = 5) -> Expectation:
    return _expect_number(name, "latency", lambda fixture: fixture.compute_mean_latency(name, minutes), 1, 1000)


def expect_percentile(name: str, quantile: float, minutes: float = 5) -> Expectation:
    return _expect_number(name, "latency", lambda fixture: fixture.compute_percentile(name, minutes, quantile), 1, 1000)


def expect_traffic(name: str, minutes: float = 5) -> Expectation:
    return _expect_number(name, "requests", lambda fixture: fixture.count_requests(name, minutes))


def build_memory_expectation(name: str) -> Expectation:
    return _expect_number(name, "highest", lambda fixture: max(fixture.list_memory_usage(name)), 2**-20)


def expect_cpu(name: str) -> Expectation:
    return _expect_number(name, "total", lambda fixture: sum(fixture.list_cpu_usage(name)), 1000)


def expect_restarts(name: str) -> Expectation:
    def count_restarts(fixture: ShopFixture) -> int:
        return CRASH_LOOP_RESTARTS * sum(
            behaviour.waiting == "CrashLoopBackOff" for behaviour in fixture.list_current_behaviours(name)
        )

    return _expect_number(name, "restarts", count_restarts)


def expect_pods(name: str) -> Expectation:
    return _expect_number(
        name, "ready", lambda fixture: sum(not behaviour.waiting for behaviour in fixture.list_current_behaviours(name))
    )


def expect_events(name: str) -> Expectation:
    def count_events(fixture: ShopFixture) -> int:
        pod_names = {pod.name for pod in fixture.services[name].all_pods}
        return sum(event.object_name in pod_names for event in fixture.main_fleet.events)

    return _expect_number(name, "events", count_events)


def expect_changes(name: str, minutes: float = 24 * 60) -> Expectation:
    def count_changes(fixture: ShopFixture) -> int:
        since = fixture.clock() - timedelta(minutes=minutes)
        return sum(release.created_at >= since for release in fixture.services[name].releases)

    return _expect_number(name, "changes", count_changes)


def expect_logs(name: str, line: str) -> Expectation:
    return Expectation(name, lambda fixture, figures, sentence: "line" in figures and line in sentence)


def expect_onset(name: str) -> Expectation:
    def check_result(fixture: ShopFixture, figures: Figures, sentence: str) -> bool:
        if "not_before" not in figures:
            return False
        first, last = (datetime.fromisoformat(str(figures[key])) for key in ("not_before", "not_after"))
        return first <= fixture.onset_times[name] <= last <= first + MAX_ONSET_INTERVAL and f"{last:%H:%M}" in sentence

    return Expectation(name, check_result)


def expect_health(name: str, **extra_figures: str | int) -> Expectation:
    expected = {"severe": int(name in FAILING_SERVICES), **extra_figures}
    return Expectation(
        name, lambda fixture, figures, sentence: "cause" in figures and expected.items() <= figures.items()
    )


def expect_namespace_health(name: str) -> Expectation:
    def check_result(fixture: ShopFixture, figures: Figures, sentence: str) -> bool:
        failing = [service for service in FAILING_SERVICES if fixture.services[service].target.namespace == name]
        return figures.get("in_trouble") == ", ".join(failing) and all(service in sentence for service in failing)

    return Expectation(name, check_result)


def expect_history(name: str) -> Expectation:
    """Return an expectation of one past incident, fixed by a restart, if `name` is the main service, else of none."""

    def check_result(fixture: ShopFixture, figures: Figures, sentence: str) -> bool:
        has_incident = fixture.services[name] is fixture.main_fleet
        expected = {"incidents": 1, "action": "restart", "result": "fixed"} if has_incident else {"incidents": 0}
        return expected.items() <= figures.items()

    return Expectation(name, check_result)


def expect_triage(name: str) -> Expectation:
    return Expectation(name, lambda fixture, figures, sentence: "triage" in figures)
