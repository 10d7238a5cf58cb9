"""Tests of origin ranking on small inputs with a known origin, and on generated incidents."""

import gzip
import json
import random
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from graphs.models.origins import RankingInput, SignalChange, SignalSeries
from graphs.origins import rank
from tests.support.origins.scores import RankingScore
from tests.support.origins.synthetic import FAULTS, MONITORING, generate_case

NOW = 1_700_000_000.0
CHAIN = list(pairwise("abcd"))
BASELINE_LEVELS = {
    "request_rate": 20,
    "error_ratio": 0,
    "latency_mean": 0.02,
    "cpu": 0.1,
    "cpu_throttled": 0,
    "memory": 2e8,
    "network_in": 5e4,
    "restarts": 0,
    "unready_ratio": 0,
    "deploy": 0,
}
CALL_SIGNALS = ("request_rate", "error_ratio", "latency_mean")
RESOURCE_SIGNALS = ("cpu", "cpu_throttled", "memory")


class SyntheticSystem:
    """Metrics of healthy services, into which a test injects faults.

    Service "a" is the alerting service, and a two-letter name such as "ab" is the call from "a" to "b".
    """

    def __init__(self, calls=CHAIN, step=15, history=1800, onset_ago=120, timed_calls=True):
        self.calls, self.step, self.onset_ago = calls, step, onset_ago
        self.times = [NOW - ago for ago in range(history, -1, -step)]
        self.levels = {}
        for name in sorted({name for call in calls for name in call}):
            self.add_signals(name, BASELINE_LEVELS)
        for caller, callee in calls if timed_calls else ():
            self.add_signals(caller + callee, CALL_SIGNALS)

    def add_signals(self, name, signals):
        self.levels |= {(name, signal): [BASELINE_LEVELS[signal]] * len(self.times) for signal in signals}

    def retain_signals(self, name, signals):
        self.levels = {key: levels for key, levels in self.levels.items() if key[0] != name or key[1] in signals}

    def set_levels(self, names, seconds_ago=None, **levels):
        """Change the signals of the space-separated `names` to `levels`, starting `seconds_ago` (default: the onset).

        A level changes linearly over one minute, as a rate does, except for deploys and restarts. None ends the series.
        """
        started_at = NOW - (seconds_ago or self.onset_ago)
        for key in [(name, signal) for name in names.split() for signal in levels if (name, signal) in self.levels]:
            new_level = levels[key[1]]
            for index, time in enumerate(self.times):
                progress = 1 if key[1] in ("deploy", "restarts") else min(1, (time - started_at) / 60)
                if time > started_at:
                    old_level = self.levels[key][index]
                    self.levels[key][index] = (
                        None if new_level is None else old_level + progress * (new_level - old_level)
                    )

    def build_ranking_input(self):
        rng = random.Random(0)
        series = []
        for (name, signal), levels in self.levels.items():
            spread = {"memory": 0.01, "deploy": 0, "restarts": 0}.get(signal, 0.05)
            values = [level * rng.lognormvariate(0, spread) for level in levels if level is not None]
            series.append(SignalSeries(name[0], signal, self.times[: len(values)], values, callee=name[1:]))
        return RankingInput(NOW, "a", self.step, self.calls, series)

    def rank_origin(self):
        """Return the top-ranked service and whether the ranking is confident."""
        ranking = rank(self.build_ranking_input())
        return ranking.candidates[0].service, ranking.confident


@pytest.fixture(
    params=[(15, 1800, 120), (30, 3600, 900), (15, 180, 60), (15, 150, 75), (30, 1200, 600), (15, 600, 45)], ids=str
)
def timing(request):
    return dict(zip(("step", "history", "onset_ago"), request.param, strict=True))


@pytest.fixture(params=[True, False], ids=["timed calls", "untimed calls"])
def call_chain(request, timing):
    return SyntheticSystem(timed_calls=request.param, **timing)


@pytest.mark.parametrize("symptom", [{"error_ratio": 0.4}, {"error_ratio": 0.06}, {"latency_mean": 0.5}], ids=str)
def test_rank_selects_deepest_symptomatic_service(call_chain, symptom):
    call_chain.set_levels("a b c d ab bc cd", **symptom)
    assert call_chain.rank_origin() == ("d", True)


def test_rank_selects_service_with_ended_series(call_chain):
    call_chain.set_levels("a b c ab bc cd", error_ratio=1)
    call_chain.set_levels("d", **dict.fromkeys(BASELINE_LEVELS))
    assert call_chain.rank_origin() == ("d", True)
    changes = rank(call_chain.build_ranking_input()).candidates[0].changes
    assert ("request_rate", None) in [(change.signal, change.after) for change in changes]


def test_rank_with_callee_missing_last_sample_is_not_confident():
    system = SyntheticSystem(timed_calls=False)
    system.set_levels("a b c", error_ratio=1)
    assert system.rank_origin() == ("c", True)
    system.set_levels("d", seconds_ago=10, **dict.fromkeys(BASELINE_LEVELS))
    assert system.rank_origin() == ("c", False)


def test_rank_selects_crashed_service_with_stale_container_metrics(call_chain):
    call_chain.set_levels("a b c ab bc cd", error_ratio=1)
    call_chain.set_levels("d", **dict.fromkeys(CALL_SIGNALS))
    assert call_chain.rank_origin() == ("d", True)


@pytest.mark.parametrize("remaining_rate", [0, 8])
def test_rank_ignores_services_with_only_reduced_traffic(call_chain, remaining_rate):
    call_chain.set_levels("a b ab", error_ratio=1 - remaining_rate / 20)
    call_chain.set_levels(
        "c d bc cd", request_rate=remaining_rate, cpu=0.005 * remaining_rate, network_in=2500 * remaining_rate
    )
    if not remaining_rate:
        call_chain.set_levels("c d bc cd", seconds_ago=call_chain.onset_ago - 30, latency_mean=None, error_ratio=None)
    assert call_chain.rank_origin() == ("b", True)


@pytest.mark.parametrize("degraded_seconds", [5000, 1400, 700])
@pytest.mark.parametrize(("signal", "old_level", "new_level"), [("error_ratio", 0.1, 0.6), ("latency_mean", 0.3, 2)])
def test_rank_ignores_long_standing_degradation(degraded_seconds, signal, old_level, new_level):
    system = SyntheticSystem()
    system.set_levels("a b c d ab bc cd", seconds_ago=degraded_seconds, **{signal: old_level})
    system.set_levels("a", **{signal: new_level})
    assert system.rank_origin() == ("a", True)


def test_rank_during_surge_selects_saturated_service(call_chain):
    call_chain.set_levels("a b c d ab bc cd", request_rate=80, cpu=0.4, network_in=2e5)
    call_chain.set_levels("c", cpu_throttled=0.6)
    call_chain.set_levels("a b c ab bc", latency_mean=0.8)
    assert call_chain.rank_origin() == ("c", True)


@pytest.mark.parametrize("second_fault", [{"error_ratio": 0.2}, {"latency_mean": 0.3}], ids=str)
@pytest.mark.parametrize("delay_seconds", [0, 240])
def test_rank_with_two_faults_lists_both_without_confidence(second_fault, delay_seconds):
    system = SyntheticSystem([("a", "b"), ("a", "c"), ("a", "d")], onset_ago=360)
    system.set_levels("a b ab", error_ratio=0.3)
    system.set_levels("c ac", seconds_ago=360 - delay_seconds, **second_fault)
    system.set_levels(
        "a", seconds_ago=360 - delay_seconds, **{signal: level + 0.2 for signal, level in second_fault.items()}
    )
    ranking = rank(system.build_ranking_input())
    assert {candidate.service for candidate in ranking.candidates[:2]} == {"b", "c"}
    assert not ranking.confident


@pytest.mark.parametrize("symptom", [{"error_ratio": 1}, {"latency_mean": 5}], ids=str)
@pytest.mark.parametrize("timed_calls", [True, False])
def test_rank_ignores_stopped_calls_after_failing_call(symptom, timed_calls):
    system = SyntheticSystem([("a", "b"), ("a", "c"), ("c", "d")], timed_calls=timed_calls)
    system.set_levels("a b ab", **symptom)
    system.set_levels("c d ac cd", request_rate=0, cpu=0.01, network_in=100)
    assert system.rank_origin() == ("b", True)


def test_rank_with_timeouts_selects_slow_service(call_chain):
    call_chain.set_levels("d", latency_mean=3)
    call_chain.set_levels("a b c ab bc cd", latency_mean=1)
    call_chain.set_levels("a b c ab bc cd", error_ratio=0.7)
    assert call_chain.rank_origin() == ("d", True)


def test_rank_selects_database_from_client_metrics(timing):
    system = SyntheticSystem(**timing)
    system.retain_signals("d", ())
    system.set_levels("a b c ab bc cd", latency_mean=0.5)
    assert system.rank_origin() == ("d", True)
    (change,) = rank(system.build_ranking_input()).candidates[0].changes
    assert change.service == "c"
    assert change.callee == "d"
    assert change.before == pytest.approx(0.02, rel=0.2)


def test_rank_selects_database_from_resource_metrics():
    system = SyntheticSystem(timed_calls=False)
    system.retain_signals("d", RESOURCE_SIGNALS)
    system.set_levels("a b c", latency_mean=0.5)
    assert system.rank_origin() == ("c", False)
    system.set_levels("d", cpu=1, cpu_throttled=0.5)
    assert system.rank_origin() == ("d", True)


def test_rank_selects_unmeasured_callee_of_all_failing_services():
    system = SyntheticSystem([("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")], timed_calls=False)
    system.retain_signals("d", ())
    system.set_levels("a b c", error_ratio=0.5)
    assert system.rank_origin() == ("d", False)


def test_rank_with_unmeasured_intermediate_service_selects_deepest_failing_service():
    system = SyntheticSystem(timed_calls=False)
    system.retain_signals("b", ())
    system.set_levels("a c d", error_ratio=0.3)
    assert system.rank_origin() == ("d", True)


def test_rank_with_slow_network_selects_caller_over_callees():
    system = SyntheticSystem([("a", "b"), ("b", "c"), ("b", "d")])
    system.set_levels("bc bd", latency_mean=0.2)
    system.set_levels("b", latency_mean=0.4)
    system.set_levels("a ab", latency_mean=0.6)
    assert system.rank_origin() == ("b", True)


def test_rank_with_cycle_among_callers_selects_deepest_failing_service():
    system = SyntheticSystem([*CHAIN, ("c", "b")])
    system.set_levels("a b c d ab bc cb cd", error_ratio=0.3)
    assert system.rank_origin() == ("d", True)


def test_rank_in_failing_cycle_is_not_confident_and_prefers_restarted_service():
    system = SyntheticSystem([("a", "b"), ("b", "c"), ("c", "b")])
    system.set_levels("a b c ab bc cb", error_ratio=0.3)
    assert system.rank_origin() in [("b", False), ("c", False)]
    system.set_levels("c", restarts=1)
    assert system.rank_origin()[0] == "c"


def test_rank_does_not_select_unready_affected_service():
    system = SyntheticSystem()
    system.set_levels("a b c d ab bc cd", error_ratio=0.5)
    system.set_levels("c", unready_ratio=0.5, memory=3e8)
    assert system.rank_origin()[0] == "d"


@pytest.mark.parametrize("pod_churn", [{"restarts": 1}, {"unready_ratio": 0.3}], ids=str)
@pytest.mark.parametrize("timed_calls", [True, False])
def test_rank_ignores_pod_churn_in_healthy_service(pod_churn, timed_calls):
    system = SyntheticSystem(timed_calls=timed_calls)
    system.set_levels("a b ab", error_ratio=0.3)
    system.set_levels("c", **pod_churn)
    origin, confident = system.rank_origin()
    assert (origin, confident) == ("b", True) if timed_calls else not confident


def test_rank_selects_unready_service_without_traffic(call_chain):
    call_chain.set_levels("a b c ab bc cd", error_ratio=1)
    call_chain.set_levels("d", unready_ratio=1, request_rate=0)
    assert call_chain.rank_origin() == ("d", True)


@pytest.mark.parametrize(("deployed_ago", "is_counted"), [(180, True), (1500, False), (30, False)])
def test_rank_counts_deploy_only_shortly_before_onset(deployed_ago, is_counted):
    system = SyntheticSystem()
    system.set_levels("a b ab", error_ratio=0.3)
    system.set_levels("b d", seconds_ago=deployed_ago, deploy=1)
    changes = {candidate.service: candidate.changes for candidate in rank(system.build_ranking_input()).candidates}
    assert (SignalChange(service="b", signal="deploy", before=0, after=1) in changes["b"]) == is_counted
    assert changes["d"] == ()
    assert system.rank_origin() == ("b", True)


def test_rank_of_healthy_system_is_not_confident(call_chain):
    ranking = rank(call_chain.build_ranking_input())
    assert not ranking.confident
    assert ranking.onset is None


@pytest.mark.parametrize("job", ["d", "j"])
def test_rank_prefers_service_with_errors_over_service_with_only_cpu_load(job):
    system = SyntheticSystem()
    system.add_signals("j", RESOURCE_SIGNALS)
    system.set_levels(job, cpu=2, cpu_throttled=0.5)
    assert system.rank_origin() == (job, False)
    system.set_levels("a", error_ratio=0.3)
    assert system.rank_origin()[0] == "a"


def test_rank_with_origin_unreachable_from_alert_is_not_confident():
    system = SyntheticSystem([("a", "b"), ("c", "d")])
    system.set_levels("c d cd", error_ratio=0.5)
    assert system.rank_origin() == ("d", False)


def test_rank_with_few_requests_is_not_confident():
    system = SyntheticSystem()
    system.set_levels("a b c d ab bc cd", seconds_ago=5000, request_rate=0.02)
    system.set_levels("a b c d ab bc cd", error_ratio=0.25)
    assert system.rank_origin() == ("d", False)


def test_rank_selects_origin_of_gradual_latency_increase():
    system = SyntheticSystem(history=3600)
    for minute in range(10):
        system.set_levels("a b c ab bc", seconds_ago=600 - 60 * minute, latency_mean=0.1 * (minute + 1))
    ranking = rank(system.build_ranking_input())
    assert ranking.candidates[0].service == "c"
    assert ranking.confident is True
    assert ranking.candidates[0].alert_share > 0.9


def test_rank_with_short_history_is_not_confident():
    system = SyntheticSystem(history=90, onset_ago=90)
    system.set_levels("a b c d ab bc cd", error_ratio=0.5)
    assert system.rank_origin() == ("d", False)


def test_rank_estimates_onset_within_one_minute(call_chain):
    call_chain.set_levels("a b c d ab bc cd", latency_mean=0.5)
    assert 0 < rank(call_chain.build_ranking_input()).onset - (NOW - call_chain.onset_ago) <= 60


@pytest.mark.parametrize("signal", ["error_ratio", "error_log_rate"])
def test_rank_treats_new_error_series_as_increase_from_zero(signal):
    system = SyntheticSystem(timed_calls=False)
    for name in "abcd":
        system.retain_signals(name, ("request_rate", "cpu"))
    ranking_input = system.build_ranking_input()
    new_series = [SignalSeries(name, signal, system.times[-6:], [0.8] * 6) for name in "abc"]
    top_candidate = rank(replace(ranking_input, series=[*ranking_input.series, *new_series])).candidates[0]
    assert top_candidate.changes == (SignalChange(service="c", signal=signal, before=0, after=0.8),)


def test_rank_identifies_single_new_faulty_pod():
    ranking_input = SyntheticSystem(timed_calls=False).build_ranking_input()
    times = ranking_input.series[0].times
    pods = [SignalSeries("c", "cpu_throttled", times, [0.0] * len(times), f"c-{number}") for number in range(11)]
    pods.append(SignalSeries("c", "cpu_throttled", [time + 2 for time in times[-6:]], [0.9] * 6, "c-new"))
    top_candidate = rank(replace(ranking_input, series=[*ranking_input.series, *pods])).candidates[0]
    assert top_candidate.changes == (
        SignalChange(service="c", signal="cpu_throttled", before=0, after=0.9, pod="c-new"),
    )


@pytest.mark.parametrize("monitoring", sorted(MONITORING.keys() - {"resources"}))
def test_rank_top1_accuracy_on_generated_incidents_reaches_70_percent(monitoring):
    score = RankingScore()
    for fault in FAULTS:
        for seed in range(3):
            case = generate_case(seed, monitoring, fault, size=15)
            score.add_ranking(rank(case.ranking_input), case.origin)
    assert score.top_1_count >= 0.7 * score.case_count


@pytest.mark.parametrize("monitoring", MONITORING)
def test_rank_of_generated_healthy_systems_is_not_confident(monitoring):
    assert not any(rank(generate_case(seed, monitoring, None, size=15).ranking_input).confident for seed in range(8))


@pytest.mark.parametrize("monitoring", MONITORING)
@pytest.mark.parametrize("fault", FAULTS)
def test_rank_is_independent_of_order_and_service_names(monitoring, fault):
    ranking_input = generate_case(0, monitoring, fault, size=12).ranking_input
    rng = random.Random(0)
    ranking = rank(ranking_input)
    old_names = [candidate.service for candidate in ranking.candidates]
    name_map = dict(zip(old_names, rng.sample(old_names, len(old_names)), strict=True)) | {"": ""}
    series = [
        replace(item, service=name_map[item.service], callee=name_map[item.callee]) for item in ranking_input.series
    ]
    calls = [(name_map[caller], name_map[callee]) for caller, callee in ranking_input.calls]
    assert rank(replace(ranking_input, series=ranking_input.series[::-1], calls=ranking_input.calls[::-1])) == ranking

    renamed = rank(
        replace(ranking_input, alert_service=name_map[ranking_input.alert_service], series=series, calls=calls)
    )
    scores = {candidate.service: candidate.score for candidate in renamed.candidates}
    assert scores == pytest.approx({name_map[candidate.service]: candidate.score for candidate in ranking.candidates})
    assert renamed.confident == ranking.confident
    assert renamed.onset == ranking.onset


@pytest.mark.parametrize("seed", range(10))
def test_rank_of_random_input_lists_every_service_once(seed):
    rng = random.Random(seed)
    signals = [
        *BASELINE_LEVELS,
        "error_log_rate",
        "call_latency_p50",
        "served_latency_p50",
        "client_latency_p90",
        "unknown",
    ]
    for _ in range(40):
        series = []
        for _ in range(rng.randrange(60)):
            times = sorted(rng.sample(range(0, 300, 15), rng.choice((0, 1, 2, 10, 20))))
            levels = rng.choices((0, -1, 1e-300, 0.5, 20, 1e300), k=2)
            values = [levels[time > 200] for time in times]
            callee, pod = rng.choice(["", "", *"abcde"]), rng.choice(["", "p", "q"])
            series.append(SignalSeries(rng.choice("abcd"), rng.choice(signals), times, values, pod, callee))
        calls = [(rng.choice("abcf"), rng.choice("abcf")) for _ in range(rng.randrange(6))]
        ranking_input = RankingInput(
            rng.choice((-50, 240, 9000)), rng.choice("az"), rng.choice((0, 15, 300)), calls, series
        )
        service_names = {
            ranking_input.alert_service,
            *sum(calls, ()),
            *(name for item in series for name in (item.service, item.callee)),
        }
        assert sorted(candidate.service for candidate in rank(ranking_input).candidates) == sorted(service_names - {""})


def write_case(directory, ranking_input, extra_rows=""):
    directory.mkdir(parents=True)
    case = {
        "alert_time": ranking_input.alert_time,
        "alert_service": "a",
        "step_seconds": ranking_input.step,
        "calls": ranking_input.calls,
    }
    (directory / "case.json").write_text(json.dumps(case))
    rows = "".join(
        f"{time},{series.service},{series.pod},{series.callee},{series.signal},{value}\n"
        for series in ranking_input.series
        for time, value in zip(series.times, series.values, strict=True)
    )
    text = "time,service,pod,callee,signal,value\n" + rows + extra_rows
    (directory / "metrics.csv.gz").write_bytes(gzip.compress(text.encode()))


def run_benchmark(directory):
    command = [sys.executable, "-m", "benchmarks.origins", str(directory)]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def test_origin_benchmark_prints_each_case_and_scores_labeled_cases(tmp_path):
    system = SyntheticSystem()
    system.set_levels("a b ab", error_ratio=0.5)
    write_case(tmp_path / "shop" / "one", system.build_ranking_input())
    (tmp_path / "shop" / "answers.csv").write_text("id,origin_service\none,b\n")
    write_case(
        tmp_path / "torn" / "two", RankingInput(NOW, "a", 15, [], []), "1,x,,,cpu,NaN\n2,y,,,cpu,\n3,z,,,odd,1\n4\n"
    )

    (labeled_result, malformed_result), scores = run_benchmark(tmp_path)
    assert labeled_result == {
        "set": "shop",
        "id": "one",
        "ranking": labeled_result["ranking"],
        "confident": True,
        "ms": labeled_result["ms"],
    }
    assert labeled_result["ranking"][:2] == ["b", "a"]
    assert sorted(malformed_result["ranking"]) == ["a", "x", "y", "z"]
    assert malformed_result["confident"] is False
    assert "1 cases  top-1 1.00" in scores

    (unlabeled_result,), scores = run_benchmark(tmp_path / "torn")
    assert unlabeled_result["set"] == "torn"
    assert unlabeled_result["id"] == "two"
    assert scores == ""
