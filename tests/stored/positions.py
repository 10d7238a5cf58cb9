"""Runs the bot until an incident is paused at a given graph position."""

import asyncio

from integrations.simulated.scenarios import SCENARIOS
from tests.bot.failpoints import crash_at_call

# Each position starts with the name of the next graph node, and maps to its scenario.
POSITIONS = {
    "locate": "stuck-pods",
    "ask_human": "stuck-pods",
    "ask_human-rollback": "bad-deploy",
    "ask_human-scale": "traffic-surge",
    "ask_human-cordon": "bad-node",
    "ask_human-first-approval": "stuck-pods",
    "recheck": "stuck-pods",
    "recheck-selected-pods": "stuck-pods",
    "fix": "stuck-pods",
    "verify": "stuck-pods",
    "report": "stuck-pods",
}
TWO_APPROVER_POSITIONS = ("ask_human-first-approval", "recheck-selected-pods")


async def run_to_position(harness, position, monkeypatch):
    """Run the scenario of `position` until its incident is paused at `position`.

    The fleet is seeded, so its state is the same in every version. Of the three failing pods, the first approver
    selects the first two by name, and the second approver the last two.
    """

    async def crash_before_call(method_name, trigger):
        reached = crash_at_call(monkeypatch, harness.context.cluster, method_name, after=False)
        await trigger
        await asyncio.wait_for(reached.wait(), 30)

    await harness.use_fleet(SCENARIOS[POSITIONS[position]].build_fleet(clock=harness.clock))
    if position == "locate":
        await crash_before_call("fetch_log", harness.post_payload(harness.build_payload()))
        return
    if position in TWO_APPROVER_POSITIONS:
        await harness.start_bot(second_approver=True)
    await harness.send_alert()
    pod_names = sorted(pod.name for pod in (await harness.load_incident(1)).run.report.plan.pods)
    if position in TWO_APPROVER_POSITIONS:
        await harness.click_button("Choose")
        await harness.click_button("Restart the ticked", harness.last_ephemeral, selected_labels=pod_names[:2])
    match position:
        case "recheck-selected-pods":
            await harness.click_button("Choose", user="U0BOB")
            click = harness.slack.click(
                harness.last_ephemeral, "Restart the ticked", "U0BOB", selected_labels=pod_names[1:]
            )
            await crash_before_call("fetch_workload", click)
        case "recheck":
            await crash_before_call("fetch_workload", harness.slack.click(harness.card, "Restart"))
        case "fix":
            await crash_before_call("is_running", harness.slack.click(harness.card, "Restart"))
        case "verify":
            await harness.click_button("Restart")
            await harness.advance_time(seconds=20, step=20)
        case "report":
            await harness.click_button("Restart")
            await crash_before_call("read_lock", harness.slack.click(harness.card, "Stop"))
