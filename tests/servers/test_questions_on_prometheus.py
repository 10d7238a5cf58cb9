"""Tests of questions answered from known samples in a real Prometheus, with built-in and model-written queries."""

import time
from dataclasses import replace

import pytest
from pytest import approx

from graphs.models.questions import Question
from graphs.questions.graph import answer_question
from integrations.simulated.fleet import Fleet
from tests.servers.test_metric_stores import WEB, SeriesBuilder, create_cluster_metrics
from tests.simulation import build_context
from tests.support.prometheus import processes
from tests.support.prometheus.processes import build_pod_name, run_query
from tests.support.prometheus.remote_write import write_series
from tests.support.scripted_model import ScriptedModel


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    history = SeriesBuilder(int(time.time()), 30)
    history.add_request_metrics(build_pod_name("web", 0), 8, 0, 0.1)
    history.add_request_metrics(build_pod_name("web", 1), 1, 1, 1)
    history.add_gauge("pool_connections", 7, pod=build_pod_name("web", 0))
    history.add_gauge("pool_connections", 5, pod=build_pod_name("web", 1))
    for foreign_labels in ({"cluster": "west"}, {"namespace": "bank"}, {"pod": build_pod_name("web-api", 0)}):
        labels = {"pod": build_pod_name("web", 0)} | foreign_labels
        history.add_gauge("pool_connections", 1000, **labels)
        history.add_gauge("balance", 1000, **labels)
        history.add_request_metrics(labels.pop("pod"), 0, 50, 5, **labels)
    with processes.start_prometheus(tmp_path_factory.mktemp("questions")) as url:
        write_series(url, history.series)
        yield url


async def ask_question(url, text, model=None):
    context = replace(build_context(Fleet(target=WEB)), metrics=create_cluster_metrics(url), model=model)
    return await answer_question(context, Question(text=text))


async def ask_with_model_query(url, promql):
    model = ScriptedModel({"topic": "query", "service": "web"}, {"promql": promql})
    return await ask_question(url, "how many connections does web hold?", model), model


@pytest.mark.parametrize(
    ("text", "figure", "expected"),
    [
        ("web errors in the last 10 minutes", "error_ratio", 0.1),
        ("web qps", "rate", 10),
        ("web latency", "latency", 0.28),
        ("web p90", "latency", 1.125),  # halfway through the bucket from 0.25 to 2
    ],
)
async def test_answer_has_expected_figure_and_valid_source_query(url, text, figure, expected):
    (result,) = (await ask_question(url, text)).results
    assert result.figures[figure] == approx(expected, rel=0.01)
    assert run_query(url, result.claims[0].source)


async def test_model_query_is_restricted_to_workload_series(url):
    reply, model = await ask_with_model_query(url, 'sum(pool_connections{namespace=~".*"})')
    assert reply.results[0].figures["value"] == 12
    assert "a query that a model wrote" in reply.results[0].headline
    assert "pool_connections{" in model.calls[1].prompt.data
    assert "balance" not in model.calls[1].prompt.data

    for promql in ('pool_connections{namespace="bank"}', 'pool_connections{cluster="west"}', "balance"):
        assert (await ask_with_model_query(url, promql))[0].status == "declined"


async def test_model_query_over_sample_limit_is_declined(url, monkeypatch):
    monkeypatch.setattr("integrations.prometheus.metrics.MAX_RESTRICTED_SAMPLES", 10_000)
    reply, _ = await ask_with_model_query(url, "max_over_time(pool_connections[1d])")
    assert reply.reason.endswith("it would read 2 series and about 11,520 samples.")
