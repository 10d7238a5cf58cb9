"""Processes stored button clicks."""

from dataclasses import dataclass
from datetime import datetime

import structlog

from bot.chat.authorization import Authorizer, Permission, require_same_origin
from bot.errors import RefusalReason, RefusedError
from bot.incidents.approvals import record_vote, require_open_plan, stop_fix
from bot.incidents.lifecycle import request_triage
from bot.incidents.silences import list_silenceable_services, request_silence
from bot.incidents.verdict_history import save_feedback
from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.chat_messages import MessageKey, find_message
from bot.store.clicks import IS_PENDING
from bot.store.due_jobs import select_jobs
from bot.store.incidents import load_incident_by_run
from bot.store.schema import clicks
from bot.views.card import render_pod_selection_card
from bot.views.components import format_incident_title, render_evidence, render_paragraph
from bot.views.history import render_feedback_receipt
from bot.views.page_access import PageAccess
from graphs.models.card import Button, ButtonAction, Card, Click
from graphs.models.fix import Decision, Plan

# Every other action needs the permission "decide".
PERMISSIONS: dict[ButtonAction, Permission] = {
    "evidence": "read",
    "again": "read",
    "page": "read",
    "right": "read",
    "wrong": "read",
    "silence": "silence",
    "stop": "stop",
}
log = structlog.get_logger()


@dataclass
class ClickJobHandler(JobHandler):
    job_type, queue = JobType.CLICK, Queue.CLICKS
    backlog = select_jobs(clicks.c.key, Priority.FIXING, clicks.c.at).where(IS_PENDING, ~clicks.c.acted)

    origin: str
    authorizer: Authorizer
    page_access: PageAccess

    async def run_job(self, key: str) -> None:
        if not (stored := await self.store.clicks.load_pending(key)) or stored.is_processed:
            return
        click, refusal = stored.click, None
        try:
            response = await self._execute_action(click, stored.at)
        except RefusedError as error:
            refusal = str(error)
            response = Card(headline=f"Your tap changed nothing. {refusal}")
        await self.store.clicks.mark_processed(stored, response, refusal)
        log.info("click processed", action=click.action, user=click.by.id, refusal=refusal)

    async def _execute_action(self, click: Click, clicked_at: datetime) -> Card | None:
        require_same_origin(click.origin, self.origin)
        cluster = self.context.cluster.name
        incident = await self.store.read(load_incident_by_run, click.run_id)
        if not incident or not incident.run:
            raise RefusedError(RefusalReason.UNKNOWN_CARD, f"The bot for {cluster} no longer knows this card.")
        structlog.contextvars.bind_contextvars(incident=incident.id)
        card_message = await self.store.read(find_message, MessageKey(incident.id))
        if card_message and card_message.channel_id not in (None, click.channel):
            message = "These buttons work only in the channel where the card was posted."
            raise RefusedError(RefusalReason.WRONG_CHANNEL, message)
        permission = PERMISSIONS.get(click.action, "decide")
        await self.authorizer.authorize_request(click.requester, permission, incident.subject)
        run, title = incident.run, format_incident_title(incident)
        plan = run.report.plan if run.id == click.value else None
        match click.action:
            case "page":
                if not (url := self.page_access.build_link(incident)):
                    raise RefusedError(RefusalReason.PAGES_DISABLED, "web.url is no longer set.")
                button = Button(action="link", label="Open page", value=url)
                return Card(headline=f"{title}: only you can see this link", buttons=(button,))
            case "evidence":
                verdict = run.report.verdict
                paragraphs = render_evidence(verdict) if verdict else render_paragraph(["A new check is under way."])
                return Card(headline=f"{title}: evidence", paragraphs=tuple(paragraphs))
            case "right" | "wrong":
                is_right = click.action == "right"
                saved = await self.store.write(save_feedback, click.value, click.by, is_right, clicked_at)
                return render_feedback_receipt(incident, *saved)
            case "again":
                if run.is_fixing:
                    raise RefusedError(RefusalReason.FIX_RUNNING, "A fix is under way, and is being measured.")
                await self.store.write(request_triage, incident.subject, cluster, "server", self.clock())
            case "silence":
                services = list_silenceable_services(incident, self.settings)
                until = clicked_at + self.settings.alertmanager.silence_for
                await self.store.write(request_silence, incident.id, services, click, clicked_at, until)
            case "stop":
                await self.store.write(stop_fix, click.value, click.by, self.clock())
            case "choose":
                require_open_plan(incident, click.value, clicked_at)
                assert plan
                return render_pod_selection_card(title, plan, click.value)
            case "approve" | "approve_chosen" | "deny":
                kind = "denied" if click.action == "deny" else "approved"
                selected_uids = _get_selected_pod_uids(click, plan)
                vote = Decision(kind=kind, at=clicked_at, by=click.by, selected_pod_uids=selected_uids)
                needs_second = self.settings.resolve_team(incident.target).second_approver
                await self.store.write(record_vote, click.value, vote, needs_second, self.settings.fix, self.clock())
        return None


def _get_selected_pod_uids(click: Click, plan: Plan | None) -> frozenset[str] | None:
    if click.action != "approve_chosen" or not plan:
        return None
    if selected_uids := frozenset(click.selected_values) & {pod.uid for pod in plan.pods}:
        return selected_uids
    raise RefusedError(RefusalReason.EMPTY_SELECTION, "Tick at least one pod.")
