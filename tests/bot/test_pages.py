"""Access control and content of the incident pages. tests/browser renders them in Chromium."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.settings import WebSettings
from bot.views.page_access import PageAccess
from graphs import recordings
from graphs.models.recording import Recording
from integrations.simulated.fleet import VirtualClock
from lab.slack.messages import list_buttons

WEB = {"url": "http://bot/", "token": "reader"}
READER_HEADERS = {"Authorization": "Bearer reader"}


def get_page_url(card):
    return next(button["url"] for block in card.blocks for button in list_buttons(block) if "url" in button)


def list_steps(page, state):
    return re.findall(rf'(?s)<li class="{state}">.*?<code>(\w+)</code>', page.text)


async def test_incident_page_shows_current_step_from_plan_to_fix(harness, fleet):
    await harness.start_bot(web=WEB)
    await harness.fail_three_pods()
    page = await harness.http.get(get_page_url(harness.card))
    assert list_steps(page, "done") == ["locate", "diagnose", "check_host", "conclude"]
    assert list_steps(page, "now") == ["ask_human"]
    assert page.text.count('class="suspect"') == 3
    assert all(pod.name in page.text for pod in fleet.pods)
    await harness.advance_time(minutes=3, step=180)
    await harness.click_button("Restart")
    assert list_steps(await harness.http.get(get_page_url(harness.card)), "now") == ["verify"]
    await harness.advance_time(minutes=4, step=20)
    page = await harness.http.get(get_page_url(harness.card))
    assert len(list_steps(page, "done")) == 9
    assert page.text.count("<b>change</b>") == 6
    assert re.findall("<dd>(.*?)</dd>", page.text) == ["0 s", "3 min", "6 min"]


async def test_signed_link_opens_only_own_incident_until_expiry(harness, fleet):
    await harness.start_bot(web=WEB)
    await harness.fail_three_pods()
    url = get_page_url(harness.card)
    key = url.partition("?")[2]
    await harness.send_alert(service=fleet.add_workload("payments", 2).target.name)
    await harness.start_bot(web=WEB)
    recording = await harness.http.get(f"/incidents/1/recording.json?{key}")
    assert (
        recordings.replay(Recording.model_validate_json(recording.content))[1].fingerprint
        == (await harness.load_incident(1)).run.report.plan.fingerprint
    )
    assert "## Follow-ups" in (await harness.http.get(f"/incidents/1/postmortem.md?{key}")).text

    async def fetch_status_code(path):
        return (await harness.http.get(path)).status_code

    tampered_key = key.replace("key=1", "key=2")
    assert [
        await fetch_status_code(path)
        for path in (f"/incidents/2?{key}", f"/incidents/1?{tampered_key}", f"/incidents?{key}")
    ] == [
        403,
        403,
        401,
    ]
    harness.clock.advance(days=7)
    assert await fetch_status_code(url) == 403


@pytest.mark.parametrize("path", ["", "/1", "/7", "/1/chart-0.png", "/1/recording.json", "/1/postmortem.md"])
@pytest.mark.parametrize("web", [WEB, {}], ids=["with a token", "with none"])
async def test_pages_with_webhook_token_or_empty_token_return_401(harness, path, web):
    await harness.start_bot(web=web)
    await harness.send_alert()
    for headers in ({}, {"Authorization": ""}, {"Authorization": "Basic Og=="}):
        assert (await harness.http.get(f"/incidents{path}", headers=headers)).status_code == 401


async def test_incident_list_filters_and_paginates(harness, fleet, monkeypatch):
    monkeypatch.setattr("bot.server.web.pages.PAGE_SIZE", 2)
    await harness.start_bot(web=WEB)
    await harness.send_alert()
    await harness.send_alert(service=fleet.add_workload("payments", 2).target.name)
    await harness.send_alert(service="payments", status="resolved")
    await harness.send_alert("DiskFull", service="", namespace="", instance="db-1")

    async def fetch_incident_list(query):
        page = await harness.http.get(f"/incidents?{query}", auth=("anyone", "reader"))
        return [int(number) for number in re.findall(r'href="incidents/(\d+)"', page.text)], "Older" in page.text

    assert [await fetch_incident_list(query) for query in ("", "before=2")] == [([3, 2], True), ([1], False)]
    assert [(await fetch_incident_list(f"state={state}"))[0] for state in ("open", "closed")] == [[3, 1], [2]]
    names = ("+Shop/ORDER", "diskfull", "%25", "%00nothing")
    assert [(await fetch_incident_list(f"name={name}"))[0] for name in names] == [[1], [3], [], []]


async def test_unresolvable_alert_has_page_and_missing_resources_return_404(harness):
    await harness.start_bot(web=WEB)
    await harness.send_alert("DiskFull", service="", instance="db-1")
    page = await harness.http.get("/incidents/1", headers=READER_HEADERS)
    assert list_steps(page, "done") == ["locate", "report"]
    assert "Recording" not in page.text
    for path in ("2", "1/chart-0.png", "1/recording.json"):
        assert (await harness.http.get(f"/incidents/{path}", headers=READER_HEADERS)).status_code == 404


@given(
    st.text() | st.from_regex(r"[0-9]{1,12}\.[0-9a-f]{32}", fullmatch=True), st.sampled_from(["", "Basic ", "Bearer "])
)
def test_arbitrary_key_or_token_is_rejected(text, scheme):
    access = PageAccess(WebSettings(**WEB), "signing key")
    assert not access.is_key_valid(text, 1, VirtualClock()())
    assert not access.has_token(scheme + text)
