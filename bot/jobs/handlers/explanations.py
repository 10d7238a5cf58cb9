"""The job that explains a verdict with a language model. It becomes due only after the card is posted."""

import structlog

from bot.incidents.explanations import begin_explanation_attempt, save_explanation
from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.due_jobs import select_scheduled_jobs
from bot.store.schema import explanations
from graphs.explanation.graph import ExplanationContext, build_explanation_graph

log = structlog.get_logger()


class ExplanationJobHandler(JobHandler):
    job_type, queue = JobType.EXPLANATION, Queue.MODELS
    backlog = select_scheduled_jobs(explanations.c.id, Priority.ROUTINE, explanations.c.due_at)
    graph = build_explanation_graph()

    async def run_job(self, key: str) -> None:
        if not (incident := await self.store.write(begin_explanation_attempt, int(key))):
            return
        advice = []
        # The settings may have changed since the request.
        if self.context.model and self.settings.models.explain_incidents:
            verdict = incident.verdict
            assert verdict
            opinions_enabled = bool(self.settings.models.strong.url)
            context = ExplanationContext(self.context.model, str(incident.id), opinions_enabled=opinions_enabled)
            state = await self.graph.ainvoke({"subject": str(incident.target), "verdict": verdict}, context=context)
            advice = state["advice"]
            counts = {"kept": sum(len(item.statements) for item in advice), "dropped": len(state["dropped"])}
            for result, count in counts.items():
                self.telemetry.statements.labels(result).inc(count)
            log.info("explanation generated", incident=incident.id, **counts, failures=state["failures"])
        await self.store.write(save_explanation, int(key), advice, self.clock())
