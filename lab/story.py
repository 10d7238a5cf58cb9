"""Run the demo incident on the real servers: lab/recipe.sh run .venv/bin/python -m lab.story [--yes]"""

import argparse
import asyncio
import html
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from lab import cluster
from lab.bot import BotProcess
from lab.slack import Message, SlackStandIn

FINAL_STATUS_PATTERN = re.compile("fixed|needs you|denied|no restart needed|nobody approved")


def print_message(title: str, message: Message) -> None:
    text = html.unescape(re.sub(r"<!date[^|]*\|([^>]*)>", r"\1", message.content)).replace("```", "")
    print(f"\n┌ {title}", *(f"│ {line}" for line in text.splitlines()), sep="\n", flush=True)


async def follow_card(slack: SlackStandIn) -> Message:
    """Print each edit of the card until it shows a final status, and return the card."""
    card = slack.cards[0]
    while not FINAL_STATUS_PATTERN.search(card.text):
        await slack.wait_until(lambda previous=card: slack.cards[0].content != previous.content, timeout=660)
        print_message("card, edited", card := slack.cards[0])
    return card


async def run_demo(auto_approve: bool) -> None:
    print("Real Kubernetes, Prometheus and Alertmanager. Slack is a local stand-in.", flush=True)
    pods = await cluster.reset()
    with TemporaryDirectory() as directory:
        async with SlackStandIn() as slack, BotProcess(slack, Path(directory)):
            faulty_pods = cluster.across_nodes(pods, 3)
            await cluster.inject("errors", *faulty_pods)
            print(f"Broke {', '.join(pod.name for pod in faulty_pods)}. Waiting for the rules to fire…", flush=True)
            for expected_text in ("PodHighErrorRate firing (3)", "\nHighErrorRate firing", "Restart 3 pods"):
                card = await slack.card_with(expected_text, timeout=120)
            print_message("card", card)
            answer = "y" if auto_approve else await asyncio.to_thread(prompt_user, "\nTap Restart? [y/N] ")
            await slack.click(slack.cards[0], "Restart" if answer in ("y", "yes") else "Deny")
            card = await follow_card(slack)
            await slack.wait_until(lambda: any("Timeline" in reply.content for reply in slack.list_replies(card)))
            print_message("thread", slack.list_replies(card)[-1])
    running_uids = {pod.uid for pod in await cluster.list_pods() if not pod.terminating}
    print("\nGone from the cluster:", ", ".join(pod.name for pod in pods if pod.uid not in running_uids) or "no pod")


def prompt_user(question: str) -> str:
    try:
        return input(question).strip().lower()
    except EOFError:
        return "no"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yes", action="store_true", help="approve without asking")
    asyncio.run(run_demo(parser.parse_args().yes))
