"""Fixtures for tests on real servers. The tests run under `lab/recipe.sh run` and fail elsewhere."""

import pytest

from lab import cluster
from lab.bot import BotProcess
from lab.slack import SlackStandIn

SHORT_TIMEOUTS = {"TRIAGED_FIX__STEADY_TIME": "30s", "TRIAGED_FIX__EVICTION_RETRY": "10s", "TRIAGED_FIX__POLL": "2s"}


@pytest.fixture
async def pods():
    return await cluster.reset()


@pytest.fixture
def target_pods(pods):
    return cluster.across_nodes(pods, 3)


@pytest.fixture
async def slack():
    async with SlackStandIn() as slack:
        yield slack
    assert slack.rejections == []


@pytest.fixture
async def bot(pods, slack, tmp_path):
    """Run the bot with short verification windows, on a port that Alertmanager does not send to."""
    async with BotProcess(slack, tmp_path, SHORT_TIMEOUTS, port=8090) as bot:
        yield bot
    assert "Traceback" not in bot.log


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Report a skipped lab test as failed."""
    report = yield
    if report.skipped:
        report.outcome = "failed"
    return report
