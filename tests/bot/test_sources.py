"""Alert sources other than Alertmanager. Payloads follow each vendor's documentation and docs/sources.md."""

import hmac
import json
import re
import tomllib
from pathlib import Path
from string import Template

import pytest
from hypothesis import given
from hypothesis import strategies as st

from integrations.sources import BadPayloadError, SourceSettings, load_sources, parser
from tests.bot.conftest import TOKEN
from tests.simulation import STUCK, inject_fault
from tests.support.cards import list_firing_alert_names

SOURCES_PAGE = (Path(__file__).parents[2] / "docs/sources.md").read_text()
SIGNED_SOURCE_SETTINGS = {"secret": "s3cret", "services": {"Order API": "shop/deployment/order-service"}}


def get_doc_example(language):
    return re.search(rf"```{language}\n(.*?)```", SOURCES_PAGE, re.S)[1]


def compute_signature(message, secret="s3cret"):
    return hmac.digest(secret.encode(), message, "sha256").hex()


async def post_webhook(harness, source, body, headers=None):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    response = await harness.http.post(f"/webhooks/{source}", content=content, headers=headers)
    await harness.bot.wait_until_idle()
    return response


def build_pagerduty_body(event_type="incident.triggered", service="Order API"):
    data = {"id": "PT4KHLK", "title": "Orders fail", "urgency": "high", "created_at": "2027-01-05T03:00:00Z"}
    data |= {"service": {"id": "PIJ90N7", "summary": service}, "html_url": "https://acme.example/incidents/PT4KHLK"}
    return json.dumps(
        {"event": {"event_type": event_type, "occurred_at": "2027-01-05T03:04:00Z", "data": data}}
    ).encode()


def build_datadog_body(
    transition="Triggered", scope="kube_namespace:shop,kube_deployment:order-service", tags="monitor"
):
    return (
        Template(get_doc_example("json"))
        .substitute(
            ALERT_CYCLE_KEY="7312",
            ALERT_TRANSITION=transition,
            ALERT_TITLE=f"[P1] [{transition} on {{{scope}}}] Orders fail",
            ALERT_PRIORITY="P1",
            ALERT_SCOPE=scope,
            TAGS=tags,
            LINK="https://datadog.example/event/1",
        )
        .encode()
    )


async def test_pagerduty_event_is_verified_mapped_and_resolved(harness, fleet):
    await harness.start_bot(webhooks={"token": TOKEN, "sources": {"pagerduty": SIGNED_SOURCE_SETTINGS}})
    inject_fault(fleet, fleet.pods[:3], STUCK)

    async def post_signed(body):
        signatures = f"v1={compute_signature(body, 'old')}, v1={compute_signature(body)}"
        return await post_webhook(
            harness, "pagerduty", body, {"Authorization": "", "X-PagerDuty-Signature": signatures}
        )

    for headers in ({}, {"X-PagerDuty-Signature": f"v1={compute_signature(b'another body')}"}):
        assert (await post_webhook(harness, "pagerduty", build_pagerduty_body(), headers)).status_code == 401
    for ignored_type in ("pagey.ping", "incident.acknowledged"):
        assert (await post_signed(build_pagerduty_body(ignored_type))).json() == {"stored": 0}
    assert not harness.slack.cards
    await post_signed(build_pagerduty_body())
    await post_signed(build_pagerduty_body())
    assert "Restart 3 pods" in harness.card.buttons
    assert await list_firing_alert_names(harness) == {"Orders fail"}
    assert len((await harness.load_incident(1)).alerts) == 1
    await post_signed(build_pagerduty_body("incident.resolved"))
    assert len(harness.slack.cards) == 1
    assert await list_firing_alert_names(harness) == set()


async def test_unmapped_pagerduty_service_is_posted_unchecked(harness):
    await post_webhook(harness, "pagerduty", build_pagerduty_body(service="order-service"))
    report = await harness.load_report()
    assert harness.headline.startswith("simulated Orders fail: ")
    assert report.status == "reported"
    assert report.verdict is None
    assert not report.location.lookup_failed
    assert "Open alert" in harness.card.buttons


async def test_grafana_signature_is_verified_with_or_without_timestamp(harness):
    await harness.start_bot(webhooks={"token": TOKEN, "sources": {"grafana": {"secret": "s3cret"}}})
    body = json.dumps(harness.build_payload()).encode()
    now = int(harness.clock().timestamp())

    async def post_signed(timestamp, signed_bytes):
        headers = {
            "X-Grafana-Alerting-Signature": compute_signature(signed_bytes),
            "X-Grafana-Alerting-Timestamp": str(timestamp),
        }
        return (await post_webhook(harness, "grafana", body, headers)).status_code

    assert [
        await post_signed(timestamp, f"{timestamp}:".encode() + body) for timestamp in (now, now - 301, "soon")
    ] == [200, 401, 401]
    assert [await post_signed("", body), await post_signed(now, body), await post_signed("", b"")] == [200, 401, 401]


async def test_source_token_replaces_shared_token_for_that_source_only(harness):
    await harness.start_bot(webhooks={"token": TOKEN, "sources": {"datadog": {"token": "own"}}})
    source_headers = {"Authorization": "Bearer own"}
    assert "webhooks.sources.datadog.token" in (await post_webhook(harness, "datadog", build_datadog_body())).text
    assert (await post_webhook(harness, "alertmanager", harness.build_payload(), source_headers)).status_code == 401
    assert (await post_webhook(harness, "datadog", build_datadog_body(), source_headers)).status_code == 200


@pytest.mark.parametrize("fields", [{}, {"scope": "*", "tags": "host:worker-1,service:order-service,monitor"}])
async def test_datadog_transitions_in_one_cycle_create_one_alert(harness, fields):
    for transition in ("Triggered", "Re-Triggered", "Renotify"):
        await post_webhook(harness, "datadog", build_datadog_body(transition, **fields))
        harness.clock.advance(minutes=1)
    assert "shop/order-service" in harness.headline
    assert await list_firing_alert_names(harness) == {"Orders fail"}
    await post_webhook(harness, "datadog", build_datadog_body("Recovered", **fields))
    incident = await harness.load_incident(1, load_all=True)
    assert len(incident.alerts) == 1
    assert incident.closed_at


async def test_warning_escalated_to_critical_mentions_approvers_again(harness):
    for transition in ("Warn", "Triggered"):
        await post_webhook(harness, "datadog", build_datadog_body(transition, scope="queue:mail"))
        harness.clock.advance(minutes=10)
    assert "<@U0ALICE>" in harness.thread[-1].text
    assert "severity=critical" in harness.thread[-1].content


async def test_generic_list_with_invalid_entry_stores_valid_entries(harness):
    assert (await post_webhook(harness, "generic", [{"service": "x"}, {"name": "A"}])).json() == {"stored": 1}


async def test_link_rejected_by_slack_keeps_approval_buttons(harness, fleet):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    harness.slack.fail_calls("chat.postMessage", error="invalid_blocks")
    links = {"runbook": "https://wiki.example/{{x}}", "dashboard": "https://<no value>/d/1"}
    await post_webhook(harness, "generic", {"name": "A", "service": "order-service"} | links)
    assert {"Deny", "Runbook"} & set(harness.card.buttons) == {"Deny"}
    assert (await harness.load_incident(1)).alerts[0].dashboard is None


async def test_datadog_no_data_is_unchecked_and_later_alert_is_diagnosed(harness, fleet):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await post_webhook(harness, "datadog", build_datadog_body("No Data"))
    report = await harness.load_report()
    assert report.status == "reported"
    assert report.verdict is None
    assert not report.location.lookup_failed
    assert "rulename=Orders fail" in harness.card.content
    await post_webhook(harness, "datadog", build_datadog_body())
    assert "Restart 3 pods" in harness.card.buttons
    harness.clock.advance(seconds=1)
    await post_webhook(harness, "datadog", build_datadog_body("Recovered"))
    assert (await harness.load_incident(1)).closed_at


async def test_documented_generic_alert_fires_with_links_and_resolves(harness):
    alert = json.loads(re.search("-d '(.*)'", get_doc_example("sh"))[1])
    links = {"runbook": "https://wiki.example/orders stuck", "Dashboard": "https://u:hunter2@grafana.example/d/1"}
    await post_webhook(harness, "generic", alert | links | {"severity": "critical"})
    assert await list_firing_alert_names(harness) == {"OrdersStuck"}
    assert alert["summary"] in harness.card.content
    assert {"Runbook", "Dashboard"} & set(harness.card.buttons) == {"Runbook"}
    await post_webhook(
        harness, "generic", [{"name": "OrdersStuck", "service": " Shop/Order-Service", "status": "Resolved"}]
    )
    assert (await harness.load_incident(1)).closed_at


@pytest.mark.parametrize(
    ("source", "body", "expected_error"),
    [
        ("generic", {"title": "x"}, "name: Field required"),
        ("generic", {"name": "x", "status": "down"}, "'firing' or 'resolved'"),
        ("datadog", {"body": "Datadog's own default"}, "docs/sources.md"),
        ("pagerduty", {"messages": []}, "event: Input should be an object"),
    ],
)
async def test_invalid_source_body_returns_400_with_cause(harness, source, body, expected_error):
    response = await post_webhook(harness, source, body)
    assert response.status_code == 400
    assert expected_error in response.json()["error"]


async def test_documented_source_loads_from_entry_point(harness, tmp_path, monkeypatch):
    ((name, target),) = tomllib.loads(get_doc_example("toml"))["project"]["entry-points"]["triaged.sources"].items()
    (tmp_path / "uptime_source.py").write_text(get_doc_example("python"))
    (dist_info := tmp_path / "uptime_source-1.dist-info").mkdir()
    (dist_info / "METADATA").write_text("Name: uptime-source\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text(f"[triaged.sources]\n{name} = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    await harness.start_bot()
    await post_webhook(harness, "uptime", {"check": "order-service", "up": False})
    assert "shop/order-service" in harness.headline
    assert await list_firing_alert_names(harness) == {"ProbeFailed"}
    assert "KeyError: 'check'" in (await post_webhook(harness, "uptime", {})).text


KEYS = st.sampled_from(
    [
        "event",
        "event_type",
        "data",
        "service",
        "id",
        "cycle",
        "transition",
        "title",
        "scope",
        "tags",
        "name",
        "labels",
        "status",
    ]
)
SOURCES = load_sources()
LEAVES = st.none() | st.integers() | st.text(max_size=8) | st.just("incident.triggered")
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=12)


@pytest.mark.parametrize("name", SOURCES)
@given(changes=st.dictionaries(KEYS, VALUES, max_size=3))
def test_mutated_payload_is_parsed_or_raises_bad_payload_error(name, changes):
    event = json.loads(build_pagerduty_body())["event"]
    body = json.loads(build_datadog_body()) | {
        "name": "x",
        "alerts": [],
        "event": event | {"data": event["data"] | changes},
    }
    try:
        notification = parser.parse_notification(
            json.dumps(body | changes).encode(), lambda payload: SOURCES[name].translate(payload, SourceSettings())
        )
    except BadPayloadError as error:
        assert (
            len(str(error)) < 300 and error.__context__ is None
        )  # raised explicitly by the source, not converted from an unexpected exception
    else:
        assert len(notification.alerts) <= 1 and notification == type(notification).model_validate_json(
            notification.model_dump_json()
        )


async def test_token_rotation_accepts_current_and_previous_token(harness):
    async def collect_status_codes():
        header_sets = ({"Authorization": f"Bearer {token}"} for token in ("old-token", "new-token", "neither", ""))
        return [
            (await post_webhook(harness, "alertmanager", harness.build_payload(), headers)).status_code
            for headers in header_sets
        ]

    await harness.start_bot(webhooks={"token": "new-token", "previous": "old-token"})
    assert await collect_status_codes() == [200, 200, 401, 401]

    await harness.start_bot(webhooks={"token": "new-token", "previous": ""})
    assert await collect_status_codes() == [401, 200, 401, 401]
