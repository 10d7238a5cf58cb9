"""The conditions for offering the silence button, and the matchers of a silence.

tests/servers tests silences in a real Alertmanager.
"""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.chat.authorization import NOT_AN_APPROVER
from bot.errors import RefusalReason
from integrations.alertmanager.matchers import MAX_SILENCES, build_silence_matchers, get_common_labels, matches_labels
from lab.ports import ReservedPort
from tests.simulation import STUCK, add_call_chain, inject_fault
from tests.support.messages import Message

SILENCE_BUTTON = "Silence 2 h"
LABELS = st.dictionaries(st.sampled_from(["alertname", "pod", "x"]), st.text("a.|*\\\n", min_size=1, max_size=2))


@pytest.fixture
def unreachable_backend():
    with ReservedPort() as port:
        yield {"url": f"http://127.0.0.1:{port.number}"}


async def test_silence_button_is_hidden_without_alertmanager_url(harness):
    await harness.fail_three_pods()
    assert SILENCE_BUTTON not in harness.card.buttons


async def test_silence_button_is_hidden_without_approvers(harness, fleet, unreachable_backend):
    await harness.start_bot(alertmanager=unreachable_backend, approvers=[])
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.send_alert()
    assert "Evidence" in harness.card.buttons
    assert SILENCE_BUTTON not in harness.card.buttons


async def test_silence_button_is_hidden_for_other_source(harness, fleet, unreachable_backend):
    await harness.start_bot(alertmanager=unreachable_backend)
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.http.post("/webhooks/grafana", json=harness.build_payload())
    await harness.bot.wait_until_idle()
    assert "Restart 3 pods" in harness.card.buttons
    assert SILENCE_BUTTON not in harness.card.buttons


async def test_silence_button_shows_duration_and_disappears_on_resolve(harness, unreachable_backend):
    await harness.start_bot(alertmanager=unreachable_backend | {"silence_for": "30m"})
    await harness.fail_three_pods()
    assert "Silence 30 min" in harness.card.buttons
    await harness.send_alert(status="resolved")
    assert "Silence 30 min" not in harness.card.buttons


async def test_silence_requires_workload_approver(harness, unreachable_backend):
    await harness.start_bot(alertmanager=unreachable_backend, namespaces={"shop": {"approvers": ["U0BOB"]}})
    await harness.fail_three_pods()
    await harness.click_button(SILENCE_BUTTON, user="U0ALICE")
    assert harness.last_refusal_reason == RefusalReason.NOT_APPROVER
    assert NOT_AN_APPROVER["silence"] in harness.last_ephemeral.text
    assert "alertmanager" not in harness.bot.telemetry.last_errors


@pytest.mark.parametrize(("service_approver", "is_offered"), [("U0ALICE", True), ("U0CAROL", False)])
async def test_outage_card_offers_silence_only_for_same_team_service(
    harness, unreachable_backend, service_approver, is_offered
):
    (payments,) = add_call_chain(harness.fleet, "payments")
    inject_fault(payments, payments.pods, STUCK)
    await harness.start_bot(
        alertmanager=unreachable_backend,
        approvers=["U0ALICE"],
        services={"order-service": {"approvers": [service_approver]}},
    )
    await harness.send_alert()
    assert (SILENCE_BUTTON in harness.get_card("payments").buttons) == is_offered


async def test_failed_silence_is_reported_and_audited_and_keeps_button(harness, unreachable_backend):
    await harness.start_bot(alertmanager=unreachable_backend)
    await harness.fail_three_pods()
    await harness.click_button(SILENCE_BUTTON)
    assert Message.SILENCE_FAILED.is_in(harness.thread[-1].text)
    assert "<@U0ALICE>" in harness.thread[-1].text
    assert Message.BACKEND_UNREACHABLE.is_in((await harness.list_audit_entries("refusal"))[-1].text)
    assert SILENCE_BUTTON in harness.card.buttons
    assert await harness.list_audit_entries("silence") == []


async def test_silence_button_is_hidden_for_heartbeat_alert(harness, unreachable_backend):
    await harness.start_bot(alertmanager=unreachable_backend)
    await harness.send_alert("Watchdog")
    assert "Check again" in harness.card.buttons
    assert SILENCE_BUTTON not in harness.card.buttons


async def test_click_on_stale_card_creates_no_silence(harness, unreachable_backend):
    await harness.start_bot(alertmanager=unreachable_backend)
    await harness.fail_three_pods()
    stale_card = harness.card
    await harness.send_alert("DataLoss")
    await harness.send_alert(status="resolved")
    await harness.click_button(SILENCE_BUTTON, stale_card)
    assert harness.last_refusal_reason == RefusalReason.STALE_CARD
    assert (await harness.list_audit_entries("click"))[-1].incident == 1


@pytest.mark.parametrize("varied_label", ["severity", "queue"])
def test_merged_silences_match_no_new_label_combination(varied_label):
    own_alerts = [
        {"alertname": "A", "pod": f"p{index}", "instance": f"i{index}", varied_label: "ab"[index % 2]}
        for index in range(30)
    ]
    silences = build_silence_matchers(own_alerts, [])
    assert all(any(matches_labels(silence, labels) for silence in silences) for labels in own_alerts)
    assert not any(matches_labels(silence, own_alerts[0] | {varied_label: "b"}) for silence in silences)


@pytest.mark.parametrize("extra_label", ["severity", "node", "instance", "container"])
def test_silence_does_not_match_alert_with_extra_label(extra_label):
    (silence,) = build_silence_matchers([{"alertname": "A"}], [])
    assert not matches_labels(silence, {"alertname": "A", extra_label: "x"})


@given(st.lists(LABELS.filter(bool), min_size=1, max_size=40, unique_by=lambda labels: frozenset(labels.items())))
def test_silences_are_bounded_and_match_no_other_alert(alerts):
    own_alerts, other_alerts = alerts[::2], alerts[1::2]
    silences = build_silence_matchers(own_alerts, other_alerts)
    assert len(silences) <= MAX_SILENCES
    assert not any(matches_labels(matchers, other_alert) for matchers in silences for other_alert in other_alerts)
    assert len(own_alerts) > MAX_SILENCES or all(
        any(matches_labels(silence, labels) for silence in silences) for labels in own_alerts
    )


def test_silence_scope_omits_masked_and_truncated_labels():
    assert get_common_labels([{"namespace": "shop", "service": "[masked]", "job": "long…"}]) == {"namespace": "shop"}
