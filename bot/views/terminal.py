"""Terminal output of cards, confirmation prompts and exit codes."""

import os
import pwd
import signal

from rich.console import Console
from rich.text import Text

from bot.views.card import format_choice_name, render_report_card
from bot.views.components import render_evidence, render_paragraph
from graphs.models.card import Card
from graphs.models.run import Report, TargetResolution

EXIT_HEALTHY, EXIT_PROBLEM, EXIT_INCONCLUSIVE = 0, 1, 2


def print_card(console: Console, card: Card) -> None:
    """Print `card` without markup parsing or line wrapping, so that queries and commands can be copied."""
    console.print(Text(card.headline, "bold"), soft_wrap=True)
    for paragraph in card.paragraphs:
        console.print()
        if paragraph.title:
            console.print(Text(paragraph.title, "bold"))
        indent, style = {"bullets": ("• ", ""), "code": ("  ", "dim"), "plain": ("", "")}[paragraph.style]
        for line in paragraph.lines:
            console.print(Text(indent + line, style), soft_wrap=True)
        for link in paragraph.links:
            console.print(Text(f"{link.label}: {link.url}"), soft_wrap=True)
    console.print()


def render_card_with_evidence(cluster: str, report: Report, footer: str | None) -> Card:
    """Render the card for `report` with its evidence inline, because a terminal has no thread."""
    card = render_report_card(f"{cluster} {report.target}", report)
    evidence = render_evidence(report.verdict) if report.verdict and report.verdict.severe else ()
    return card.model_copy(update={"paragraphs": (*card.paragraphs, *evidence, *render_paragraph([footer]))})


def describe_unresolved_target(resolution: TargetResolution) -> str:
    choices = [format_choice_name(target, resolution.choices) for target in resolution.choices]
    return resolution.problem + (f" Did you mean: {', '.join(choices)}?" if choices else "")


def get_exit_code(report: Report) -> int:
    if not report.verdict or report.status == "unverified":
        return EXIT_INCONCLUSIVE
    if report.status == "fixed" or report.verdict.is_all_clear:
        return EXIT_HEALTHY
    return EXIT_PROBLEM if report.verdict.severe else EXIT_INCONCLUSIVE


def get_login_name() -> str:
    """Return the name of the process's user, or its uid if it has none. $USER is ignored, as anyone can set it."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"


def prompt_confirmation(console: Console, question: str, assume_yes: bool) -> bool:
    console.print(Text(question, "bold"), end="")
    if assume_yes:
        console.print("yes")
        return True
    # asyncio's SIGINT handler would delay Ctrl-C until `input` returns.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return input().strip().lower() in ("y", "yes")
    except EOFError, KeyboardInterrupt:
        console.print("no")
        return False
    finally:
        signal.signal(signal.SIGINT, previous_handler)
