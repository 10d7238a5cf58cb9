"""Tests that each query cited by a claim reproduces the claim's figures on a real Prometheus."""

import ast
import asyncio
import re
import tempfile
import traceback
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial, partialmethod
from pathlib import Path
from unittest.mock import patch

import pytest

import graphs
from graphs.inspection import run_inspection
from graphs.models.diagnosis import Claim
from graphs.models.questions import Question
from graphs.questions.graph import answer_question
from graphs.tools.health import _build_concern_claims
from integrations.prometheus.client import PrometheusClient
from integrations.prometheus.settings import ServiceMetrics
from integrations.simulated.fleet import Fleet
from integrations.simulated.scenarios import SCENARIOS
from tests.servers.prometheus.figures import FIGURE, NOT_FROM_METRICS, find_mismatches, list_queries
from tests.servers.prometheus.scraper import Scraper
from tests.servers.test_slow_scrapes import CUSTOM_QUERIES
from tests.simulation import STUCK, inject_fault, run_triage
from tests.support.inspection.environment import create_current_clock, open_environment
from tests.support.inspection.fleets import build_healthy_fleet, inject_faults
from tests.support.prometheus import processes
from tests.support.scripted_model import ScriptedModel

GRAPHS = Path(graphs.__file__).parent
CLAIM_FACTORIES = ("Claim", "claim", "build_claim", "build_service_symptom_claim", "build_pod_symptom_claim")
# These compute their sources, which name a runbook, an entry point or a trace search rather than a query.
MODULES_WITHOUT_QUERIES = ("tools/runbooks.py", "causes/plugins.py")
FUNCTIONS_WITHOUT_QUERIES = ("_describe_failing_spans",)
METRIC_UNITS = ("%", " ms", "/s", "m")


def build_mixed_faults():
    """Return a fleet with pods that fail over different windows, and a slow, a just-recovered and a deleted pod."""
    fleet = Fleet(min_available=1)
    fleet.set_behaviour(fleet.pods[:4], STUCK)
    fleet.set_behaviour(fleet.pods[1:2], fleet.build_behaviour(rate=0.3, error_ratio=0.9))
    fleet.set_behaviour(fleet.pods[4:5], fleet.build_behaviour(memory_share=0.95))
    fleet.clock.advance(minutes=5)
    fleet.set_behaviour(fleet.pods[2:3], fleet.normal)
    fleet.clock.advance(seconds=10)
    fleet.replace_pod(fleet.pods[3])
    fleet.clock.advance(seconds=5)
    return fleet


def build_uniform_fault(size=4, minutes=6, **behaviour):
    fleet = Fleet(size=size, min_available=None)
    inject_fault(fleet, fleet.pods, fleet.build_behaviour(**behaviour), minutes=minutes)
    return fleet


def build_outlier(**behaviour):
    fleet = Fleet(size=4, min_available=1)
    inject_fault(fleet, fleet.pods[:1], fleet.build_behaviour(**behaviour), minutes=12)
    return fleet


def build_fleet_without_pods():
    fleet = build_uniform_fault(error_ratio=0.3)
    for pod in fleet.pods:
        pod.deleted_at = fleet.clock()
    return fleet


async def collect_triage_claims(build_fleet, directory, service=None, **scraper_options):
    fleet = build_fleet()
    with processes.start_prometheus(directory) as url, verify_claims(url) as call_sites:
        await run_triage(
            fleet, Scraper(url, fleet, delay=2, **scraper_options).build_context(service), alert_firing=True
        )
    return call_sites


async def run_questions(build_fleet, questions, directory, model=None):
    fleet = build_fleet()
    with processes.start_prometheus(directory) as url, verify_claims(url) as call_sites:
        context = replace(Scraper(url, fleet).build_context(), model=model)
        for question in questions:
            reply = await answer_question(context, Question(text=question.format(fleet.target.name)))
            assert reply.results, question
    return call_sites


async def collect_inspection_claims(directory):
    fleet = build_healthy_fleet(10, seed=10, clock=create_current_clock())
    inject_faults(fleet)
    async with open_environment(fleet, directory) as environment:
        frozen_time = patch.object(
            PrometheusClient, "query_instant", partialmethod(PrometheusClient.query_at_time, time=fleet.clock())
        )
        with frozen_time, verify_claims(environment.url) as call_sites:
            inspection = await run_inspection(environment.context)
            list(_build_concern_claims(inspection))
    return call_sites


SERVICE_QUERIES = ServiceMetrics(
    requests=f"sum({CUSTOM_QUERIES.requests})",
    errors=f"sum({CUSTOM_QUERIES.errors})",
    latency=f"avg({CUSTOM_QUERIES.latency})",
)
QUESTIONS = (
    *("{} errors in the last 10 minutes", "{} qps", "{} latency", "{} p90", "{} memory", "{} cpu"),
    *("is the memory of {} growing?", "since when is {} failing?"),
)
CASES = {
    **{
        name: partial(collect_triage_claims, SCENARIOS[name].build_fleet)
        for name in (
            *("stuck-pods", "memory-leak", "deadlock", "bad-deploy", "traffic-surge", "dependency-down"),
            *("deep-fault", "bad-node", "low-traffic", "recovered", "hot-shard", "false-alarm", "cold-start"),
        )
    },
    "mixed": partial(collect_triage_claims, build_mixed_faults),
    "mixed-slow-scrapes": partial(collect_triage_claims, build_mixed_faults, interval=60),
    "mixed-own-queries": partial(collect_triage_claims, build_mixed_faults, service=CUSTOM_QUERIES),
    "all-slow": partial(collect_triage_claims, partial(build_uniform_fault, latency=0.7)),
    "all-stalled": partial(collect_triage_claims, partial(build_uniform_fault, rate=0.5)),
    "only-pod": partial(collect_triage_claims, partial(build_uniform_fault, size=1, error_ratio=0.4)),
    "no-samples": partial(collect_triage_claims, partial(build_uniform_fault, scraped=False)),
    "service-level": partial(collect_triage_claims, Fleet, service=SERVICE_QUERIES),
    "service-level-mixed": partial(
        collect_triage_claims, partial(build_uniform_fault, error_ratio=0.3, latency=0.7), service=SERVICE_QUERIES
    ),
    "service-level-no-pods": partial(collect_triage_claims, build_fleet_without_pods, service=SERVICE_QUERIES),
    "one-unscraped": partial(collect_triage_claims, partial(build_outlier, scraped=False)),
    "one-quiet": partial(collect_triage_claims, partial(build_uniform_fault, rate=0.02, minutes=20)),
    "cpu-limit": partial(collect_triage_claims, partial(build_outlier, cpu_share=1, latency=2)),
    "throttled": partial(collect_triage_claims, partial(build_outlier, cpu_share=1, latency=2), cpu_scale=0.5),
    "model-query": partial(
        run_questions,
        SCENARIOS["deadlock"].build_fleet,
        ["how many connections does {} hold?"],
        model=ScriptedModel({"topic": "query", "service": "order-service"}, {"promql": "sum(http_requests_in_flight)"}),
    ),
    "questions": partial(run_questions, build_mixed_faults, QUESTIONS),
    "questions-idle": partial(run_questions, partial(build_uniform_fault, rate=0), ["{} errors"]),
    "questions-healthy": partial(run_questions, Fleet, ["since when is {} failing?"]),
    "inspection": collect_inspection_claims,
}


@contextmanager
def verify_claims(url):
    """Yield a set that collects the (file, line) call sites of the claims constructed in the block.

    On exit, assert that the queries of each claim reproduce its figures on the Prometheus at `url`.
    """
    claims, call_sites, initialize = [], set(), Claim.__init__

    def record_claim(claim, **fields):
        initialize(claim, **fields)
        claims.append(claim)
        call_sites.update((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))

    with patch.object(Claim, "__init__", record_claim):
        yield call_sites
    failures = []
    for claim in dict.fromkeys(claims):
        figures = FIGURE.finditer(NOT_FROM_METRICS.sub("", claim.text))
        is_measured = list_queries(claim) or any(figure[1] in METRIC_UNITS for figure in figures)
        if is_measured and (mismatches := find_mismatches(url, claim)):
            failures.append(f"{mismatches} in {claim.text!r} from {claim.source}")
    assert not failures, "\n".join(failures)


@cache
def run_case(name):
    with tempfile.TemporaryDirectory() as directory:
        return asyncio.run(CASES[name](Path(directory)))


@pytest.mark.parametrize("name", CASES)
def test_cited_queries_reproduce_claim_figures(name):
    assert run_case(name)


def list_query_citations(module):
    """Yield each call in `module` that constructs a claim whose source is present and not built from literals."""
    for function in ast.walk(ast.parse((GRAPHS / module).read_text())):
        if (
            isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
            and function.name not in FUNCTIONS_WITHOUT_QUERIES
        ):
            calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
            yield from (call for call in calls if may_cite_query(call, function, module))


def may_cite_query(call, function, module):
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    if name not in CLAIM_FACTORIES:
        return False
    if name.endswith("symptom"):
        return True
    text_index = int(name == "build_claim" and isinstance(call.func, ast.Name))
    sources = [
        *call.args[text_index + 1 :],
        *(keyword.value for keyword in call.keywords if keyword.arg in ("source", "about")),
    ]
    takes_kind = (
        name in ("claim", "build_claim") and not module.startswith("inspection/") and len(call.args) > text_index + 1
    )
    return takes_kind or not all(is_literal_text(source, function) for source in sources)


def is_literal_text(expression, function):
    if isinstance(expression, ast.Name):
        values = []
        for assignment in (node for node in ast.walk(function) if isinstance(node, ast.Assign)):
            target, value = assignment.targets[0], assignment.value
            pairs = zip(getattr(target, "elts", [target]), getattr(value, "elts", [value]), strict=False)
            values += [assigned_value for name, assigned_value in pairs if getattr(name, "id", None) == expression.id]
        return bool(values) and all(is_literal_text(value, function) for value in values)
    return isinstance(expression, ast.Constant | ast.JoinedStr) and not re.search("query|cite", ast.unparse(expression))


def test_claim_cases_execute_every_call_site_that_cites_query():
    executed = set().union(*map(run_case, CASES))
    modules = {str(path.relative_to(GRAPHS)) for path in GRAPHS.rglob("*.py")} - set(MODULES_WITHOUT_QUERIES)
    calls = [(module, call) for module in sorted(modules) for call in list_query_citations(module)]
    untested = [
        f"{module}:{call.lineno}"
        for module, call in calls
        if not any((str(GRAPHS / module), line) in executed for line in range(call.lineno, call.end_lineno + 1))
    ]
    assert calls
    assert not untested, f"Add an entry to CASES that reaches the claims at {untested}"
