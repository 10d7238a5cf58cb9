"""Questions about earlier incidents and runbooks, with and without the server's database."""

from dataclasses import replace
from pathlib import Path

import pytest

from bot.incidents.history import build_incident_history
from bot.settings import Settings
from graphs.errors import BackendError
from graphs.models.questions import Question
from graphs.questions.graph import answer_question
from graphs.tools import TOOLS
from integrations.runbooks.index import RunbookIndex
from tests.bot.test_questions import send_mention
from tests.simulation import build_context

list_past_incidents = TOOLS["past_incidents"].coroutine
list_recent_incidents = TOOLS["recent_incidents"].coroutine


async def test_history_excludes_current_incident_and_wrong_verdicts(harness):
    context = replace(harness.context, history=build_incident_history(harness.settings))
    target = harness.fleet.target
    await harness.fail_three_pods()
    assert (await list_past_incidents(context, target)).figures["incidents"] == 0
    await harness.click_button("Restart")
    await harness.advance_time(minutes=5, step=20)
    await harness.send_alert(status="resolved")
    first_card = harness.card
    await harness.advance_time(minutes=180, step=10_800)
    await harness.fail_three_pods()

    result = await list_past_incidents(context, target, incident=2)
    assert result.headline.endswith("cause stuck_pods. The last was incident 1, 3 h ago: restart fixed it.")
    assert "最近一次是事故 1" in result.headline_zh and "重启有效" in result.headline_zh
    assert [claim.source for claim in result.claims] == ["incident 1", "incident 2"]
    assert (await list_past_incidents(context, target, incident=1)).figures["incidents"] == 0
    assert [(await list_recent_incidents(context, name)).figures["incidents"] for name in (None, "shop", "sho")] == [
        2,
        2,
        0,
    ]
    assert await context.history.load_alert_names(2) == ["HighErrorRate"]

    (reply,) = await send_mention(harness, "@triaged what helped last time?", harness.card)
    assert "restart fixed it" in reply.text

    await harness.click_button("Wrong", first_card)
    result = await list_past_incidents(context, target)
    assert result.headline.endswith("on record. Not counted: 1 verdict marked wrong.")
    assert "marked wrong" in result.claims[0].text


async def test_history_without_database_raises_and_creates_no_file(fleet):
    context = replace(build_context(fleet), history=build_incident_history(Settings()))
    with pytest.raises(BackendError, match="There is no database at"):
        await list_past_incidents(context, fleet.target)
    assert list(Path().iterdir()) == []

    Path("triaged.db").touch()
    with pytest.raises(BackendError, match="no such table"):
        await list_past_incidents(context, fleet.target)


async def test_runbook_question_in_thread_uses_alert_name(harness):
    Path("5xx.md").write_text("# HighErrorRate\n\nTell <!channel> and shed load.\n\n# Failover\n\nPromote it.\n")
    harness.context = replace(harness.context, runbooks=RunbookIndex(Path()))
    await harness.start_bot()
    await harness.fail_three_pods()
    (reply,) = await send_mention(harness, "@triaged is there a runbook?", harness.card)
    assert reply.text.startswith("See 5xx.md &gt; HighErrorRate.")
    assert "Tell &lt;!channel&gt; and shed load." in reply.content
    (reply,) = await send_mention(harness, "@triaged how do I failover?", harness.card)
    assert "Promote it." in reply.content


async def test_english_and_chinese_questions_route_to_expected_topic(fleet):
    expected = {
        "Has this happened before to order-service, and what helped last time?": "precedents",
        "when did this last happen?": "precedents",
        "这个问题以前出现过吗": "precedents",
        "上次order-service是怎么恢复的": "precedents",
        "how do I restart order-service?": "runbooks",
        "怎么回滚数据库": "runbooks",
        "order-service 的磁盘如何": None,
    }

    class EmptyHistory:
        async def load_verdicts(self, scope, max_count):
            return []

    context = replace(build_context(fleet), history=EmptyHistory(), runbooks=RunbookIndex(Path()))
    replies = {text: await answer_question(context, Question(text=text, target=fleet.target)) for text in expected}
    topics = {
        text: next((contribution.task.topic for contribution in reply.expert_results), None)
        for text, reply in replies.items()
    }
    assert topics == expected
