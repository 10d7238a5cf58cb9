"""Runs a scenario and returns its verdict, recording and evidence."""

from dataclasses import replace
from typing import NamedTuple

from graphs.explanation.graph import ExplanationState, gather_evidence
from graphs.models.diagnosis import Verdict
from graphs.models.explanation import ModelEvidence
from graphs.models.policy import Policy
from graphs.models.recording import Recording
from graphs.models.run import RunRequest, Subject
from integrations.simulated.backends import connect_simulated_backends
from integrations.simulated.fleet import Fleet
from tests.support.scenario_trials import GRAPH


class ScenarioRun(NamedTuple):
    verdict: Verdict
    recording: Recording
    evidence: ModelEvidence

    @property
    def explanation_input(self) -> ExplanationState:
        return {"subject": self.evidence.subject, "verdict": self.verdict}


async def run_scenario(fleet: Fleet) -> ScenarioRun:
    recordings: list[Recording] = []
    request = RunRequest(run_id="trial", subject=Subject(target=fleet.target), alert_firing=True)
    context = replace(connect_simulated_backends(fleet, Policy()), save_recording=recordings.append)
    verdict = (await GRAPH.ainvoke({"request": request}, context=context))["verdict"]
    return ScenarioRun(
        verdict, recordings[0], (await gather_evidence({"subject": str(fleet.target), "verdict": verdict}))["evidence"]
    )
