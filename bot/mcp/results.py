"""Result models of the MCP tools: typed, masked and limited in size."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field

from bot.views.json_output import render_check_json
from graphs.formatting import truncate_text
from graphs.masking import mask_json
from graphs.models.base import Model
from graphs.models.cluster import Target
from graphs.models.diagnosis import Claim, Gap
from graphs.models.inspection import Concern, Inspection
from graphs.models.questions import Language, QuestionReply, ToolResult
from graphs.models.run import Report

MAX_RESULT_CHARACTERS = 40_000
# Pairs of (maximum list length, maximum string length), tried in order until the result fits.
TRUNCATION_LIMITS = ((50, 2000), (25, 2000), (12, 1000), (6, 500), (3, 300), (1, 100))
READ_ONLY_NOTICE = "Nothing was changed or started: these tools only read. A person can run: triaged check {} --fix"


class McpResult(Model):
    truncated: bool = Field(False, description="Lists or texts were cut to fit. Ask about less.")

    def mask_and_truncate(self) -> Self:
        masked = mask_json(self.model_dump(mode="json"))
        for max_items, max_length in TRUNCATION_LIMITS:
            truncated = _truncate_recursively(masked, max_items, max_length)
            result = self.model_validate(truncated | {"truncated": truncated != masked})
            if len(result.model_dump_json()) <= MAX_RESULT_CHARACTERS:
                break
        return result


class McpFinding(Model):
    headline: str
    figures: dict[str, float | str] = Field(description="Ratios from 0 to 1, seconds, bytes, cores, counts and names")
    evidence: tuple[Claim, ...]
    gaps: tuple[Gap, ...] = Field(description="What could not be read")

    @classmethod
    def from_tool_result(cls, result: ToolResult, language: Language = "en") -> Self:
        if result.triage_target:
            return cls(headline=READ_ONLY_NOTICE.format(result.triage_target.path), figures={}, evidence=(), gaps=())
        headline = result.get_headline(language)
        return cls(headline=headline, figures=result.figures, evidence=result.claims, gaps=result.gaps)


class McpFindingResult(McpResult, McpFinding):
    pass


class McpAnswerResult(McpResult):
    status: Literal["answered", "declined"]
    reason: str = Field(description="Why it was declined")
    findings: tuple[McpFinding, ...]
    gaps: tuple[Gap, ...]
    can_ask: tuple[str, ...]


class McpDiagnosis(Model):
    target: Target
    severe: bool
    cause: str
    headline: str
    suspects: tuple[str, ...]
    action: str = Field(description="What a person would be offered. It has not been done.")
    blockers: tuple[str, ...] = Field(description="Why a fix that might help would not be offered")
    next_step: str | None
    evidence: tuple[Claim, ...]
    gaps: tuple[Gap, ...]


class McpCheckResult(McpResult, McpDiagnosis):
    followed: McpDiagnosis | None = Field(description="The workload that the trouble comes from, if it is another")


class McpInspectionResult(McpResult):
    at: datetime
    extent: str
    workloads: int
    total: int = Field(description="Concerns found, also those that are cut")
    concerns: tuple[Concern, ...] = Field(description="The most urgent first")
    unchecked: tuple[str, ...] = Field(description="Checks that lacked a reading")
    undecided: dict[str, tuple[str, ...]] = Field(description="By check, the workloads that are too new or not visible")
    gaps: tuple[Gap, ...]


def _convert_tool_result(result: ToolResult) -> McpFindingResult:
    return McpFindingResult.from_tool_result(result)


def _convert_reply(reply: QuestionReply) -> McpAnswerResult:
    findings = tuple(McpFinding.from_tool_result(result, reply.language) for result in reply.results)
    return McpAnswerResult(**reply.model_dump(include={"status", "reason", "gaps", "can_ask"}), findings=findings)


def _convert_reports(reports: list[Report]) -> McpCheckResult:
    diagnosis, *origins = (render_check_json("", report) for report in reports)  # the result has no cluster name
    return McpCheckResult.model_validate(diagnosis | {"followed": origins[-1] if origins else None}, extra="ignore")


def _convert_inspection(inspection: Inspection) -> McpInspectionResult:
    return McpInspectionResult.model_validate(dict(inspection, total=len(inspection.concerns)), extra="ignore")


CONVERTERS: frozendict[object, Callable[[Any], McpResult]] = frozendict(  # by the return type of a tool
    {
        ToolResult: _convert_tool_result,
        QuestionReply: _convert_reply,
        list[Report]: _convert_reports,
        Inspection: _convert_inspection,
    }
)


def _truncate_recursively(value: Any, max_items: int, max_length: int) -> Any:
    match value:
        case dict():
            return {key: _truncate_recursively(item, max_items, max_length) for key, item in value.items()}
        case list():
            return [_truncate_recursively(item, max_items, max_length) for item in value[:max_items]]
    return truncate_text(value, max_length) if isinstance(value, str) else value
