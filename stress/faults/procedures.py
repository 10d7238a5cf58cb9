"""The steps and assertions of each fault trial. Each ends with the fault removed and the server working again."""

import asyncio
from collections.abc import Callable, Sequence

from lab.bot import AlertRefused
from lab.waiting import wait_until
from stress.faults.environment import WAIT_TIMEOUT_SECONDS, FalseStatementError, FaultEnvironment
from stress.faults.modes import FaultMode
from stress.faults.proxy import FaultProxy

ProxyGetter = Callable[[FaultEnvironment], FaultProxy]

HEALTHY_PHRASES = (": healthy", "nothing found", "no restart needed")
FIXED_PHRASE = ": fixed"
STOPPED_PHRASE = "restart stopped"
DISK_FULL_SECONDS = 4  # covers several job polls and verification polls


async def fail_backend_at_alert_and_click(
    get_proxy: ProxyGetter, backend_name: str, mode: FaultMode, environment: FaultEnvironment
) -> None:
    proxy = get_proxy(environment)
    proxy.inject_fault(mode)
    await environment.post_alert()
    card = await environment.wait_for_card("could not see")
    if backend_name not in card.content or "Deny" in card.buttons:
        raise FalseStatementError(f"the card does not name {backend_name}, or has a plan: {card.content}")
    proxy.clear_fault()
    card = await environment.request_recheck()

    proxy.inject_fault(mode)
    await environment.slack.click(card, "Restart")
    await environment.wait_for_card(STOPPED_PHRASE)
    await environment.require_evicted(0)
    proxy.clear_fault()
    await environment.request_recheck()
    environment.require_never_posted(*HEALTHY_PHRASES, FIXED_PHRASE)


async def check_automatic_recovery(get_proxy: ProxyGetter, mode: FaultMode, environment: FaultEnvironment) -> None:
    get_proxy(environment).inject_fault(mode)
    await environment.post_alert()
    await environment.wait_for_card("could not see")
    get_proxy(environment).clear_fault()
    await environment.wait_for_plan()


async def fail_eviction_request(mode: FaultMode, environment: FaultEnvironment) -> None:
    """Approve the restart, fail its eviction request with `mode`, and require the fix to stop. Needs an open plan."""
    environment.api_server.inject_fault(mode, path_filter="/eviction")
    await environment.slack.click(await environment.wait_for_plan(), "Restart")
    await environment.api_server.wait_for_failed_request()
    await environment.wait_for_card(STOPPED_PHRASE)
    await environment.require_evicted(0)
    environment.api_server.clear_fault()
    await environment.request_recheck()
    environment.require_never_posted(
        "Done: evict", *(f"{pod} evicted" for pod in environment.service.failing_pods), FIXED_PHRASE
    )


async def fail_backend_during_fix(
    get_proxy: ProxyGetter, modes: Sequence[FaultMode], environment: FaultEnvironment
) -> None:
    proxy = get_proxy(environment)
    await _approve_restart(environment, after_eviction=lambda: proxy.inject_fault(modes[0]))
    await environment.service.wait_for_replacement_traffic()
    await _inject_each_mode(modes, proxy)
    await environment.require_evicted(1)
    environment.require_never_posted(FIXED_PHRASE)
    proxy.clear_fault()
    await _require_fixed(environment)


async def fail_backend_until_fix_timeout(
    get_proxy: ProxyGetter, mode: FaultMode, environment: FaultEnvironment
) -> None:
    proxy = get_proxy(environment)
    await _approve_restart(environment, after_eviction=lambda: proxy.inject_fault(mode))
    await environment.wait_for_card("could not verify")
    await environment.require_evicted(1)
    environment.require_never_posted(*HEALTHY_PHRASES, FIXED_PHRASE)
    proxy.clear_fault()
    await environment.slack.click(environment.slack.cards[0], "Check again")
    await environment.slack.wait_until(
        lambda: "could not verify" not in environment.slack.cards[0].text, WAIT_TIMEOUT_SECONDS
    )


async def fail_slack_at_alert_and_click(mode: FaultMode, environment: FaultEnvironment) -> None:
    environment.slack_api.inject_fault(mode)
    await environment.post_alert()
    await environment.slack_api.wait_for_failed_request()
    environment.slack_api.clear_fault()
    await environment.wait_for_reply("Evidence")  # posted after the card, so the card's outcome is now recorded
    card = await environment.wait_for_plan()

    environment.slack_api.inject_fault(mode, path_filter="chat.update")
    await environment.slack.click(card, "Deny")
    await environment.slack_api.wait_for_failed_request()
    environment.slack_api.clear_fault()
    await environment.wait_for_card("restart denied")
    await environment.wait_for_reply("Denied by")
    await environment.require_evicted(0)


async def fail_slack_during_fix(modes: Sequence[FaultMode], environment: FaultEnvironment) -> None:
    await _approve_restart(environment, after_eviction=lambda: environment.slack_api.inject_fault(modes[0]))
    await _inject_each_mode(modes, environment.slack_api)
    environment.slack_api.clear_fault()
    await _require_fixed(environment)


async def fill_disk_at_alert_and_click(environment: FaultEnvironment) -> None:
    environment.disk.fill_free_space()
    try:
        await environment.post_alert()
    except AlertRefused as refusal:
        if not str(refusal).startswith("503"):
            raise FalseStatementError(f"a sender may not retry this: {refusal}") from None
    else:
        raise FalseStatementError("an alert was accepted although the disk is full")
    environment.disk.release_space()
    await environment.post_alert()
    card = await environment.wait_for_plan()

    environment.disk.fill_free_space()
    try:
        await environment.slack.click(card, "Restart")
    except TimeoutError:
        pass  # without an ack, Slack itself tells the user to retry
    else:
        await environment.slack.wait_until(lambda: environment.slack.ephemerals)
    await asyncio.sleep(DISK_FULL_SECONDS)
    await environment.require_evicted(0)
    environment.disk.release_space()
    await environment.slack.click(card, "Deny")
    await environment.wait_for_card("restart denied")


async def fill_disk_during_fix(environment: FaultEnvironment) -> None:
    await _approve_restart(environment, after_eviction=environment.disk.fill_free_space)
    await environment.service.wait_for_replacement_traffic()
    await asyncio.sleep(DISK_FULL_SECONDS)
    await environment.require_evicted(1)
    environment.disk.release_space()
    await _require_fixed(environment)


async def _approve_restart(environment: FaultEnvironment, after_eviction: Callable[[], None]) -> None:
    """Approve the restart, and call `after_eviction` between the first eviction and its response."""
    await environment.post_alert()
    environment.api_server.after_eviction = after_eviction
    await environment.slack.click(await environment.wait_for_plan(), "Restart")
    await wait_until(environment.service.list_evicted_pods, WAIT_TIMEOUT_SECONDS, "the first eviction", interval=1)


async def _inject_each_mode(modes: Sequence[FaultMode], proxy: FaultProxy) -> None:
    for mode in modes:
        proxy.inject_fault(mode)
        await proxy.wait_for_failed_request()


async def _require_fixed(environment: FaultEnvironment) -> None:
    await environment.wait_for_card(FIXED_PHRASE, timeout=2 * WAIT_TIMEOUT_SECONDS)
    await environment.require_evicted(environment.service.failing_count)
