"""The page, its downloads and the card attribute pods, evidence and decisions to the run that produced them."""

import html
import json
import re

import pytest

from bot.views.components import describe_run_state
from graphs.models.chart import ChartSeries
from graphs.models.recording import Recording
from tests.simulation import STUCK, inject_fault

HEADERS = {"Authorization": "Bearer reader"}


async def fetch_page_text(harness, path="1"):
    response = await harness.http.get(f"/incidents/{path}", headers=HEADERS)
    assert response.status_code == 200, response.text
    return html.unescape(response.text)


def find_suspects(page):
    return set(re.findall(r'<tr class="suspect">\s*<td>([\w-]+)', page))


def find_headline(page):
    return re.search("<h1>(.*)</h1>", page)[1]


def get_names(pods):
    return {pod.name for pod in pods}


@pytest.fixture
async def first_plan(harness, fleet):
    await harness.start_bot(web={"url": "http://bot/", "token": "reader"})
    inject_fault(fleet, fleet.pods[:1], STUCK)
    await harness.send_alert()


@pytest.mark.usefixtures("first_plan")
@pytest.mark.parametrize("ending", ["denied", "expired", "replaced", "stopped"])
async def test_all_views_after_second_run_show_pods_of_latest_plan(harness, fleet, ending, tmp_path):
    if ending == "denied":
        await harness.click_button("Deny")
    elif ending == "expired":
        await harness.advance_time(minutes=31, step=1860)
    elif ending == "stopped":
        await harness.click_button("Restart")
        await harness.click_button("Stop")
    failing_pods = [pod for pod in fleet.pods if pod.uid not in fleet.evicted][:2]
    inject_fault(fleet, failing_pods, STUCK)
    await harness.click_button("Check again")

    page = await fetch_page_text(harness)
    earlier_headline, headline = (run.report.verdict.headline for run in (await harness.load_incident(1)).runs)
    assert headline in find_headline(page)
    assert find_suspects(page) == get_names(failing_pods)
    assert headline in Recording.model_validate_json(await fetch_page_text(harness, "1/recording.json")).headline
    first_check = (await fetch_page_text(harness, "1/postmortem.md")).split("\n## Check ")[1]
    assert headline in first_check.splitlines()[0]
    assert earlier_headline not in first_check.partition("\n## ")[0]
    summary = json.loads((await harness.run_cli("incidents", "1", "--json")).stdout)
    assert summary["run"] == 2
    assert set(summary["suspects"]) == get_names(failing_pods)
    await harness.run_cli("incidents", "1", "--record", str(tmp_path / "recording.json"))
    assert headline in Recording.model_validate_json((tmp_path / "recording.json").read_bytes()).headline


@pytest.mark.usefixtures("first_plan")
async def test_page_links_keep_their_run_after_later_run(harness, fleet):
    chart_requests = []

    async def record_request(request):
        chart_requests.append(request)
        return ChartSeries()

    page = await fetch_page_text(harness)
    await harness.click_button("Deny")
    inject_fault(fleet, fleet.pods[1:2], STUCK)
    await harness.click_button("Check again")
    harness.context.metrics.query_chart_series = record_request
    for path in (re.search('<img src="(.*?)"', page)[1], "1/chart-0.png"):
        await harness.http.get(f"/incidents/{path}", headers=HEADERS)
    assert [set(request.suspects) for request in chart_requests] == [get_names(fleet.pods[:count]) for count in (1, 2)]
    recording = await fetch_page_text(harness, re.search('href="(1/recording.*?)"', page)[1])
    assert "1 of 12" in Recording.model_validate_json(recording).headline


@pytest.mark.usefixtures("first_plan")
async def test_recovered_incident_page_links_to_failing_run(harness, fleet):
    await harness.click_button("Deny")
    fleet.set_behaviour(fleet.pods, fleet.normal)
    harness.clock.advance(minutes=10)
    await harness.send_alert(status="resolved")

    page = await fetch_page_text(harness)
    denied_report, report = (run.report for run in (await harness.load_incident(1)).runs)
    assert denied_report.status == "denied"
    assert report.verdict.cause == "healthy"
    assert report.verdict.headline in find_headline(page)
    assert find_suspects(page) == set()
    earlier_page = await fetch_page_text(harness, re.search('href="([^"]*)">Check 1', page)[1])
    assert find_headline(earlier_page).endswith(describe_run_state(denied_report))
    assert find_suspects(earlier_page) == get_names(fleet.pods[:1])
    assert "An earlier check" in earlier_page
    assert (await harness.http.get("/incidents/1?run=3", headers=HEADERS)).status_code == 404
    headings = re.findall("^## Check .* UTC: (.*)", await fetch_page_text(harness, "1/postmortem.md"), re.MULTILINE)
    assert headings == [
        report.verdict.headline,
        f"{denied_report.verdict.headline}; {describe_run_state(denied_report)}",
    ]


@pytest.mark.usefixtures("first_plan")
async def test_new_alerts_keep_denial_on_card(harness, fleet):
    await harness.click_button("Deny")
    denied_state = describe_run_state(await harness.load_report())
    for name in ("Second", "Third", "Fourth"):
        await harness.send_alert(name)
        assert denied_state in harness.headline
        assert "<@U0ALICE>" in harness.card.content
    inject_fault(fleet, fleet.pods[1:2], STUCK)
    await harness.click_button("Check again")
    assert denied_state not in harness.headline
    assert "<@U0ALICE>" in harness.card.content
