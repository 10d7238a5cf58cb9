"""Entry points for the chat provider: stores clicks and mentions, and executes `/triage` commands."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import structlog
from pydantic import TypeAdapter, ValidationError

from bot.chat.authorization import Authorizer, RequestScope, require_same_origin
from bot.chat.questions import QuestionHandler, start_triage
from bot.errors import RefusalReason, RefusedError, StoreError
from bot.incidents.lease_sync import SYNC_INTERVAL, LeaseSync
from bot.incidents.pauses import pause_fixes, resume_fixes
from bot.models.jobs import compute_max_backlog_age
from bot.models.records import AuditEntryKind, FixPauseRecord
from bot.settings import Settings
from bot.store import Store
from bot.store.audit import write_audit_entry
from bot.store.due_jobs import DueJobs
from bot.store.incidents import load_incident
from bot.store.pauses import find_active_pause
from bot.telemetry.metrics import Telemetry
from bot.views.card import build_choice_buttons
from bot.views.status import render_status_card
from graphs import formatting, targets
from graphs.actions import guards
from graphs.errors import BackendError
from graphs.masking import mask_secrets
from graphs.models.card import Card, Click, CommandResponse, Paragraph
from graphs.models.policy import Duration
from graphs.models.questions import Mention, Requester
from graphs.models.run import Subject
from graphs.ports import Context

MAX_LISTED_INCIDENTS = 15
BACKLOG_WARNING_SECONDS = 10
log = structlog.get_logger()
EXAMPLE_COMMANDS = ("/triage order-service", "/triage shop/order-service", "/triage shop/statefulset/postgres")
OTHER_COMMANDS = (
    "/triage ask what changed in order-service? Or mention me, also in a card's thread",
    "/triage status: what is open, and what is failing",
    "/triage incident 17: check that one again",
    "/triage pause, or /triage pause 2h: stop all fixes. Cards keep coming",
    "/triage resume",
)
HELP_CARD = Card(
    headline="I check a service's pods, and offer the fix that would help.",
    paragraphs=(
        Paragraph(lines=EXAMPLE_COMMANDS, style="code"),
        Paragraph(lines=("The result is a card in the on-call channel. Nothing changes until an approver taps it.",)),
        Paragraph(lines=OTHER_COMMANDS, style="bullets"),
    ),
)


@dataclass
class ChatCommandHandler:
    store: Store
    context: Context
    settings: Settings
    telemetry: Telemetry
    authorizer: Authorizer
    origin: str
    request_poll: Callable[[], None]
    question_handler: QuestionHandler
    lease_sync: LeaseSync
    due_jobs: DueJobs

    async def handle_mention(self, mention: Mention) -> bool:
        try:
            await self.question_handler.enqueue_mention(mention)
        except StoreError as error:
            log.error("storing mention failed", user=mention.by.id, error=str(error))
            return False
        self.request_poll()
        return True

    async def handle_click(self, click: Click) -> Card | None:
        try:
            await self.store.clicks.insert_click(click, self.context.clock())
        except StoreError as error:
            log.error("storing click failed", user=click.by.id, error=str(error))
            return Card(headline=f"I could not store your tap. Look at the card in a moment, and tap again. {error}.")
        self.request_poll()
        return None

    async def handle_command(self, text: str, requester: Requester, origin: str | None) -> CommandResponse:
        async def write_entry(kind: AuditEntryKind, description: str, action: str) -> None:
            now = self.context.clock()
            await self.store.write(write_audit_entry, kind, description, now, None, requester.person, action=action)

        try:
            try:
                if origin is not None:
                    await write_entry("click", f"triage {text}", "triage")
                    require_same_origin(origin, self.origin)
                response = await self._dispatch_command(text, requester)
            except RefusedError as error:
                await write_entry("refusal", str(error), formatting.truncate_text(mask_secrets(text), 200))
                return CommandResponse(card=Card(headline=str(error)))
            return response if isinstance(response, CommandResponse) else CommandResponse(card=response)
        except StoreError as error:
            return CommandResponse(card=Card(headline=f"I could not do that. Try again in a moment. {error}."))
        finally:
            self.request_poll()

    async def _dispatch_command(self, text: str, requester: Requester) -> Card | CommandResponse:
        """Execute the command `text` and return the response. A plain `Card` is shown to `requester` only."""
        user, scope = requester.person, await self.authorizer.authorize_request(requester, "read")
        match text.lower().replace("`", "").strip(" \t\r\n.!").split():
            case [] | ["help" | "--help" | "-h" | "h" | "?"]:
                return HELP_CARD
            case ["ask", *_]:
                return await self.question_handler.answer_command("".join(text.split(maxsplit=1)[1:]), user, scope)
            case ["status"]:
                return await self._build_status_card(scope)
            case ["pause", *arguments]:
                duration_text = " ".join(word for word in arguments if word not in ("all", "fixes", "for"))
                return CommandResponse(card=await self._pause_fixes(duration_text, requester), is_public=True)
            case ["resume" | "unpause"]:
                return CommandResponse(card=await self._resume_fixes(requester), is_public=True)
            case ["incident", number] if re.fullmatch("#?[0-9]{1,18}", number):
                if not (incident := await self.store.read(load_incident, int(number.lstrip("#")))):
                    return Card(headline=f"There is no incident {number}.")
                await self.authorizer.authorize_request(requester, "read", incident.subject)
                return await start_triage(self.store, self.context, incident.subject, user, scope)
        context = scope.restrict_context(self.context)
        resolution = await targets.resolve_subject(context, Subject(name=" ".join(text.split())))
        if resolution.target:
            return await start_triage(self.store, self.context, Subject(target=resolution.target), user, scope)
        prompt = "Did you mean one of these?" if resolution.choices else ""
        sentences = (mask_secrets(resolution.problem), scope.notice, prompt)
        buttons = tuple(build_choice_buttons(resolution.choices))
        return Card(headline=" ".join(filter(None, sentences)), buttons=buttons)

    async def _pause_fixes(self, duration_text: str, requester: Requester) -> Card:
        await self.authorizer.authorize_request(requester, "pause")
        user, now = requester.person, self.context.clock()
        until = now + _parse_pause_duration(duration_text) if duration_text else None
        pause = FixPauseRecord(by=user, at=now, until=until)
        fix_count = await self.store.write(pause_fixes, pause)
        stop_notice = f" Stopping {fix_count} that {'is' if fix_count == 1 else 'are'} under way." if fix_count else ""
        self.request_poll()  # the running fixes stop without waiting for Kubernetes
        headline = f"{self.context.cluster.name}: {pause.text}{stop_notice} Cards keep coming."
        if error := await self.lease_sync.sync_pause():
            return _build_lease_failure_card(f"{headline} Terminals may not be paused yet.", error)
        return Card(headline=headline)

    async def _resume_fixes(self, requester: Requester) -> Card:
        """Remove the pause of `requester` and return the confirmation card.

        Other users' pauses are also removed if `requester` is a top-level approver, or if there are no top-level
        approvers.
        """
        user, scope = requester.person, await self.authorizer.authorize_request(requester, "pause")
        remove_all_pauses = not (scope.is_restricted and self.settings.approvers)
        error = await self.lease_sync.sync_pause()  # adopts a pause that only the cluster has
        if error and not await self.store.read(find_active_pause, self.context.clock()):
            message = f"My database has no pause, but the cluster's pause Lease may have one. {error}"
            raise RefusedError(RefusalReason.PAUSE_UNREADABLE, message)
        await self.store.write(resume_fixes, user, remove_all_pauses, self.context.clock())
        prefix = f"{self.context.cluster.name}: {user.name}"
        error = await self.lease_sync.sync_pause()
        if remaining_pause := await self.store.read(find_active_pause, self.context.clock()):
            return Card(headline=f"{prefix} has ended their pause, but {remaining_pause.text}")
        if error:
            return _build_lease_failure_card(f"{prefix} has ended the pause, but it may still block fixes.", error)
        return Card(headline=f"{prefix} has resumed fixes.")

    async def _build_status_card(self, scope: RequestScope) -> Card:
        now = self.context.clock()
        pause = await self.store.read(find_active_pause, now)
        overview = await self.store.incidents.load_open_incidents(scope.includes_subject, MAX_LISTED_INCIDENTS)
        backlog_seconds = compute_max_backlog_age(await self.due_jobs.load_backlogs(now))
        warnings = [pause.text if pause else None, guards.check_freeze(self.settings.fix, now)]
        if backlog_seconds > BACKLOG_WARNING_SECONDS:
            warnings.append(f"Work is waiting, the oldest for {formatting.format_duration(backlog_seconds)}.")
        for component, error in self.telemetry.last_errors.items():
            if error and component != "queues":  # a restricted scope hides `error`, which may name any workload
                warnings.append(f"Failing when last used: {component if scope.is_restricted else error}")
        warnings.append(scope.notice)
        return render_status_card(self.context.cluster.name, *overview, warnings)


def _build_lease_failure_card(headline: str, error: BackendError) -> Card:
    detail = f"I could not update the pause Lease, and retry every {SYNC_INTERVAL.seconds} s. {error}"
    return Card(headline=headline, paragraphs=(Paragraph(lines=(detail,)),))


def _parse_pause_duration(text: str) -> timedelta:
    if text[-1].isalpha():  # a bare number could be minutes or hours
        with suppress(ValidationError):
            duration: timedelta = TypeAdapter(Duration).validate_python(text)
            return duration
    message = "Nothing is paused. Write /triage pause, or a time up to a day: /triage pause 2h"
    raise RefusedError(RefusalReason.INVALID_DURATION, message)
