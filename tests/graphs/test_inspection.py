"""Tests of the inspection checks on simulated fleets."""

import math
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from graphs.errors import BackendError
from graphs.inspection import CHECKS, run_inspection
from graphs.inspection.growth import find_steady_growth
from graphs.inspection.selector_index import SelectorIndex
from graphs.models.cluster import PodDisruptionBudget, Requirement, matches_selector
from graphs.models.controllers import Autoscaler
from graphs.models.policy import Policy
from graphs.models.schedule import parse_schedule
from integrations.kubernetes import lease
from integrations.simulated.fleet import Fleet
from tests.simulation import build_context
from tests.support.inspection.fleets import HOUR, build_healthy_fleet, build_leak_function, inject_faults
from tests.support.kubernetes_parsers import parse_object
from tests.support.messages import Message


def get_concern_keys(inspection):
    return {(concern.check, concern.target.name) for concern in inspection.concerns}


async def list_concerns(fleet, **rules):
    return (await run_inspection(build_context(fleet, Policy(inspection=rules)))).concerns


class CallCountingAdapter:
    def __init__(self, adapter, calls):
        self._adapter = adapter
        self._calls = calls

    def __getattr__(self, name):
        self._calls[name] += 1
        return getattr(self._adapter, name)


async def test_inspection_finds_injected_problems_with_constant_call_count():
    call_counts = {10: Counter(), 200: Counter()}
    for service_count, calls in call_counts.items():
        fleet = build_healthy_fleet(service_count)
        injected = inject_faults(fleet)
        context = build_context(fleet)
        ports = {
            port: CallCountingAdapter(getattr(context, port), calls) for port in ("cluster", "metrics", "kubernetes")
        }
        inspection = await run_inspection(replace(context, **ports))
        assert get_concern_keys(inspection) == injected
        assert {check for check, _ in injected} == set(CHECKS) == set(inspection.checked)
        assert all(concern.next_step and concern.evidence[0].source for concern in inspection.concerns)
    assert call_counts[10] == call_counts[200]


@pytest.mark.parametrize("seed", range(1, 4))
async def test_inspection_of_healthy_noisy_fleet_reports_nothing(seed):
    inspection = await run_inspection(build_context(build_healthy_fleet(100, seed)))
    assert inspection.concerns == (())
    assert inspection.gaps == (())
    assert inspection.workloads == 100


@pytest.mark.parametrize(
    ("memory_ratio", "expected_hours"),
    [
        pytest.param(lambda h: 0.7 + 0.02 * h, 15, id="a leak"),
        pytest.param(lambda h: 0.6 + 0.02 * h + 0.2 * (h % 1), 12, id="a leak under a sawtooth"),
        pytest.param(lambda h: max(0.3, 0.6 + 0.1 * h), 4, id="a leak that began 3 hours ago"),
        pytest.param(lambda h: 0.6 + 0.02 * math.floor(h * 2), 10, id="a leak in steps"),
        pytest.param(lambda h: 0.3 + 0.007 * h, None, id="a leak beyond the horizon"),
        pytest.param(lambda h: 0.3 + 0.5 * ((h - 0.1) / 5 % 1), None, id="a sawtooth of 5 hours"),
        pytest.param(lambda h: 0.3 + 0.5 * ((h - 0.1) / 12 % 1), None, id="a sawtooth of 12 hours"),
        pytest.param(lambda h: 0.5 + 0.3 * math.sin((h - 3 + 6) / 24 * math.tau), None, id="a daily cycle"),
        pytest.param(lambda h: min(0.92, 1.02 + 0.05 * h), None, id="a plateau near the limit"),
        pytest.param(lambda h: min(0.8, 0.85 + 0.04 * h), None, id="a cache that was full 75 minutes ago"),
        pytest.param(lambda h: 0.3 + 0.5 * (h > -3), None, id="a step"),
        pytest.param(lambda h: max(0.1, 0.9 - 0.1 * math.exp(-h / 3)), None, id="a rise that flattens"),
    ],
)
async def test_memory_check_reports_only_steady_growth(memory_ratio, expected_hours):
    fleet = Fleet(size=1, min_available=None)
    fleet.trends.memory = lambda pod, at: memory_ratio((at - fleet.clock()) / HOUR)
    remaining_hours = [(concern.due_at - fleet.clock()) / HOUR for concern in await list_concerns(fleet)]
    assert remaining_hours == ([pytest.approx(expected_hours, rel=0.2)] if expected_hours else [])


async def test_memory_check_detects_leak_after_container_restart(fleet):
    terminated_at = fleet.clock() - 7 * HOUR
    fleet.trends.termination_times[fleet.pods[0].name] = [terminated_at]
    fleet.trends.memory = lambda pod, at: (
        0.3 + 0.7 * ((at - terminated_at) / HOUR / 20 % 1 if pod is fleet.pods[0] else 1 / 7)
    )
    (concern,) = await list_concerns(fleet)
    assert concern.text == Message.MEMORY_RISING.format("app", "512 MiB", "13 h")
    assert "1 of 12" in concern.evidence[0].text


async def test_memory_check_on_new_pod_is_undecided(fleet):
    fleet.roll_out_revision(fleet.normal)
    fleet.clock.advance(hours=2)
    fleet.trends.memory = build_leak_function(fleet, 0.6, 0.2)
    inspection = await run_inspection(build_context(fleet))
    assert inspection.concerns == ()
    assert inspection.undecided == {"memory": (fleet.target.path,)}


@given(st.lists(st.floats(0, 1e12), max_size=60), st.floats(1, 1e12))
def test_find_steady_growth_returns_only_positive_slope_and_non_negative_time_to_limit(values, limit):
    for samples in (values, sorted(values)):
        if growth := find_steady_growth([(600.0 * index, value) for index, value in enumerate(samples)], limit):
            assert growth.per_hour > 0 and growth.last > growth.first and growth.time_to_limit >= timedelta(0)
    assert not find_steady_growth([(600.0 * index, value) for index, value in enumerate(sorted(values)[::-1])], limit)


async def test_volume_check_reports_full_static_volume_without_workload(fleet):
    fleet.add_workload("database-1", 1, "Pod").trends.volumes["data"] = lambda at: 0.99
    (concern,) = await list_concerns(fleet)
    assert concern.target.path == "shop/pod/database-1"
    assert concern.check == "volume"
    assert concern.subject == "data"
    assert concern.due_at is None
    assert "99%" in concern.text


@pytest.mark.parametrize(
    "change", [{"error_ratio": 0.03}, {"latency": 0.3}, {"memory_share": 0.85}, {"cpu_share": 0.9}]
)
async def test_drift_check_reports_outlier_pod_except_canary(change):
    for is_canary in (False, True):
        fleet = Fleet()
        fleet.set_behaviour(fleet.pods, baseline := fleet.build_behaviour(cpu_share=0.1))
        if is_canary:
            fleet.roll_out_revision(replace(baseline, **change), pod_count=1)
        fleet.set_behaviour(fleet.pods[-1:], replace(baseline, **change))
        fleet.clock.advance(hours=7)
        texts = [concern.text for concern in await list_concerns(fleet)]
        assert [fleet.pods[-1].name in text for text in texts] == ([] if is_canary else [True])


@pytest.mark.parametrize(
    ("change", "holder_count", "expected_count"),
    [
        ({"cpu_share": 0.9}, 1, 0),
        ({"memory_share": 0.85}, 1, 0),
        ({"error_ratio": 0.03}, 1, 1),
        ({"cpu_share": 0.9}, 12, 1),
    ],
)
async def test_drift_check_ignores_higher_usage_of_sole_lease_holder_but_reports_errors(
    fleet, change, holder_count, expected_count
):
    fleet.set_behaviour(fleet.pods, baseline := fleet.build_behaviour(cpu_share=0.1))
    fleet.set_behaviour(fleet.pods[:1], replace(baseline, **change))
    fleet.lease_holders = [pod.name for pod in fleet.pods[:holder_count]]
    fleet.clock.advance(hours=7)
    assert len(await list_concerns(fleet)) == expected_count


@pytest.mark.parametrize(("identity", "pod"), [("web-1", "web-1"), ("web-1_5f0c-77", "web-1"), (None, None)])
def test_lease_holder_identity_is_parsed_to_pod_name(identity, pod):
    item = {"metadata": {"namespace": "shop"}, "spec": {"holderIdentity": identity}}
    assert parse_object(lease.LeaseObject, item).holder_pod == (pod and ("shop", pod))


async def test_memory_growth_on_first_day_is_reported_as_possible_cache(fleet):
    fleet.roll_out_revision(fleet.normal)
    fleet.clock.advance(hours=5)
    fleet.trends.memory = build_leak_function(fleet, 0.6, 0.05)
    (concern,) = await list_concerns(fleet)
    assert Message.MEMORY_MAY_BE_CACHE.is_in(concern.next_step)


async def test_budget_check_ignores_temporarily_exhausted_budget(fleet):
    fleet.set_behaviour(fleet.pods[:2], fleet.build_behaviour(ready=False))
    assert await list_concerns(fleet) == ()


async def test_budget_check_reports_overlapping_budgets(fleet):
    other = fleet.add_workload("other", 2)
    other.min_available = 1
    other.selector = fleet.selector
    (concern,) = await list_concerns(fleet)
    assert concern.next_step == Message.OVERLAPPING_BUDGETS.format()


@pytest.mark.parametrize(
    ("minimum", "current", "desired", "expected_count"), [(2, 12, 12, 1), (12, 12, 12, 0), (2, 13, 10, 0)]
)
async def test_autoscaler_at_maximum_is_reported_unless_pinned_or_rolling_out(
    fleet, minimum, current, desired, expected_count
):
    fleet.autoscaler = Autoscaler(name="a", uid="1", minimum=minimum, maximum=12, current=current, desired=desired)
    assert len(await list_concerns(fleet)) == expected_count


async def test_inspection_without_prometheus_runs_cluster_checks_and_reports_gap(fleet):
    inject_faults(fleet)
    fleet.prometheus_up = False
    inspection = await run_inspection(build_context(fleet))
    assert get_concern_keys(inspection) == {("autoscaler", "maxed"), ("budget", "pinned")}
    assert inspection.checked == ("autoscaler", "budget")
    assert [gap.reason for gap in inspection.gaps] == ["Prometheus did not answer within 10 s."]


async def test_inspection_with_failed_query_skips_only_affected_check(fleet):
    injected = inject_faults(fleet)
    context = build_context(fleet)
    original_trend = context.metrics.query_trend

    async def query_trend_or_fail(name, *args):
        if name == "volume_use":
            raise BackendError("Too many samples.")
        return await original_trend(name, *args)

    context.metrics.query_trend = query_trend_or_fail
    inspection = await run_inspection(context)
    assert get_concern_keys(inspection) == injected - {("volume", "filling")}
    assert inspection.unchecked == (("volume",))


def is_all_clear(inspection):
    return not inspection.concerns and not inspection.gaps


async def test_inspection_without_inspectable_workloads_is_not_all_clear(fleet):
    context = build_context(fleet)
    job = fleet.add_workload("batch", 1, "Job")
    assert is_all_clear(await run_inspection(context))
    assert Message.NO_INSPECTABLE_WORKLOAD.is_in((await run_inspection(context, "shpo")).gaps[0].reason)
    assert Message.KIND_NOT_INSPECTED.is_in((await run_inspection(context, target=job.target)).gaps[0].reason)
    fleet.kubernetes_up = False
    assert (await run_inspection(context)).checked == ()


async def test_namespace_scoped_inspection_excludes_other_namespaces(fleet):
    fleet.add_workload("vault", 1, namespace="other").min_available = 1
    fleet.scope = "shop"
    assert is_all_clear(await run_inspection(build_context(fleet)))
    assert (
        Message.ALERT_OUT_OF_SCOPE.format("namespace other", "shop")
        in (await run_inspection(build_context(fleet), "other")).gaps[0].reason
    )


async def test_ignore_rules_suppress_matching_concerns(fleet):
    inject_faults(fleet)
    rules = ["budget shop/pinned", "* shop/l*", "Unseen */*/requests", "volume other/filling"]
    remaining = {(concern.check, concern.subject) for concern in await list_concerns(fleet, ignore=rules)}
    assert {check for check, _ in remaining} == {"volume", "restarts", "throttling", "autoscaler", "unseen"}
    assert ("unseen", "requests") not in remaining


@pytest.mark.parametrize(
    ("rules", "expected_hint"),
    [
        ({"ignore": "pdb shop/db"}, "pdb is not a check"),
        ({"ignore": ["shop/db"]}, "write CHECK NAMESPACE/NAME"),
        ({"schedule": "0 14 * * *"}, "Mon-Fri 14:00"),
        ({"schedule": "off"}, "inspection.enabled"),
        ({"schedule": "Mon-Fry 14:00"}, "fry is not a day"),
        ({"schedule": "14:00 Berlin"}, "not a time zone"),
    ],
)
def test_invalid_inspection_settings_raise_error_with_hint(rules, expected_hint):
    with pytest.raises(ValidationError, match=expected_hint):
        Policy(inspection=rules)


@given(st.lists(st.sampled_from(["Mon", "sat", "daily", "-", ",", " ", "9:30", "24:00", "٩", "UTC", "/"])).map("".join))
def test_parse_schedule_raises_or_returns_days_and_times(text):
    try:
        schedule = parse_schedule(f"{text} 14:00")
    except ValueError:
        return
    assert schedule.days and schedule.days <= set(range(7)) and schedule.times


def test_selector_index_evaluates_only_candidate_selectors():
    def build_budget(name, **labels):
        selector = tuple(Requirement(key=key, values=(value,)) for key, value in labels.items())
        return "shop", PodDisruptionBudget(
            name=name, selector=selector, disruptions_allowed=1, current_healthy=1, desired_healthy=1
        )

    budgets = SelectorIndex(
        [build_budget("all"), *(build_budget(f"b{n}", team="shop", app=f"a{n}") for n in range(500))]
    )
    with patch("graphs.inspection.selector_index.matches_selector", wraps=matches_selector) as selects_spy:
        assert [match.name for match in budgets("shop", {"team": "shop", "app": "a7"})] == ["all", "b7"]
        assert budgets("bank", {"team": "shop", "app": "a7"}) == []
    assert selects_spy.call_count == 3
