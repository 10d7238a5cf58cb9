"""Seeded property tests of the statistics, the guards and the output text."""

import asyncio
import json
import random
import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.actions.evicting import format_eviction_command
from graphs.analysis.error_ratios import classify_error_state
from graphs.collectors.initial import WINDOWS
from graphs.masking import MASK, mask_labels, mask_secrets
from graphs.models.diagnosis import Suspect
from graphs.models.metrics import RequestCounts
from graphs.models.policy import Thresholds
from integrations.simulated.fleet import Behaviour, Fleet
from integrations.simulated.platform import SimulatedPlatform
from tests.simulation import inject_fault, run_triage

FAULTS = [
    Behaviour(error_ratio=0.6),
    Behaviour(ready=False),
    Behaviour(waiting="CrashLoopBackOff"),
    Behaviour(latency=2),
]


def sample_windows(rng, request_rate, error_ratio):
    """Return the request counts of each of `WINDOWS`, over one random stream with `request_rate` and `error_ratio`."""
    failed = [rng.random() < error_ratio for _ in range(int(WINDOWS[-1] * request_rate))]
    latest = [failed[: int(seconds * request_rate)] for seconds in WINDOWS]
    return tuple(
        RequestCounts(seconds=s, requests=len(part), errors=sum(part)) for s, part in zip(WINDOWS, latest, strict=True)
    )


@pytest.mark.parametrize("request_rate", [0.05, 0.7, 2])
def test_classify_error_state_with_random_errors_separates_healthy_from_failing_pods(request_rate):
    rng = random.Random(1)
    healthy_states = [
        classify_error_state(sample_windows(rng, request_rate, 0.005), Thresholds(), 120).state for _ in range(1000)
    ]
    faulty_states = [
        classify_error_state(sample_windows(rng, request_rate, 0.7), Thresholds(), 120).state for _ in range(200)
    ]
    assert "failing" not in healthy_states
    assert faulty_states.count("failing") >= (
        200 if request_rate > 0.5 else 170
    )  # a low-traffic pod may have too few errors by chance


@settings(max_examples=60)
@given(st.integers(1, 30), st.integers(0, 8), st.sampled_from(FAULTS), st.none() | st.integers(1, 30))
def test_plan_contains_only_faulty_pods_and_first_eviction_succeeds(size, faulty_count, fault, min_available):
    fleet = Fleet(size=size, min_available=min_available)
    faulty_uids = inject_fault(fleet, fleet.pods[:faulty_count], fault)
    report = asyncio.run(run_triage(fleet))
    assert report.verdict.severe == bool(faulty_uids)
    if report.plan:
        assert {pod.uid for pod in report.plan.pods} == faulty_uids
        assert len(faulty_uids) * 2 <= size or report.plan.warning
        first_pod = report.plan.pods[0]
        assert asyncio.run(SimulatedPlatform(fleet).evict_pod("shop", first_pod.name, first_pod.uid)).result == "done"


@given(st.text(), st.text())
def test_eviction_command_shell_quotes_name_and_uid(name, uid):
    tokens = shlex.split(format_eviction_command("shop", Suspect(name=name, uid=uid, node=None, symptoms=())))
    assert [tokens[0], *tokens[2:6], *tokens[7:]] == ["echo", "|", "kubectl", "create", "--raw", "-f", "-"]
    assert json.loads(tokens[1])["deleteOptions"]["preconditions"]["uid"] == uid


@given(
    st.from_regex(r"Zq[A-Za-z0-9]{34}", fullmatch=True),
    st.sampled_from(
        [
            "password={}",
            "DB_PASSWORD: {}",
            '{{"api_key": "{} and more"}}',
            r'{{"msg": "{{\"token\":\"{}\"}}"}}',
            "GET /x?access_token={}&page=2",
            "Authorization: Basic {}",
            "sent bearer {}",
            "postgres://app:{}@db:5432/shop",
            "redis://:p@{}@cache",
            "Server=db;Pwd={};",
            "pass\x1b[0mword={}",
            "DB_PASS={}",
            "SECRET_KEY_BASE={}",
            "WEBHOOK_KEY   = {}",
            "'password' => '{}'",
            "mysql --password {}",
            "app:{}@tcp(db:3306)/shop",
            "postgres://app:a/{}@db",
            "xoxb-{}",
            "eyJhbGciOiJIUzI1.{}.c2ln",
            "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
        ]
    ),
    st.text(),
)
def test_mask_replaces_secret_after_arbitrary_prefix(secret, template, prefix):
    assert secret not in mask_secrets(f"{prefix}\n {template.format(secret)} done")


def test_mask_preserves_ordinary_text_and_strips_terminal_escapes():
    line = 'secret "db" not found; GET https://shop/orders?id=7 took 12 ms; tokens=3; me@example.com'
    assert mask_secrets(line) == line
    assert not re.search("[\x1b\r\x07]", mask_secrets("\x1b]0;title\x07\x1b[2Jred\r"))
    assert mask_labels({"api_token": "abc", "pod": "web-0"}) == {"api_token": MASK, "pod": "web-0"}
