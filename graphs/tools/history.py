"""Lists past incidents and the results of their fixes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from langchain_core.tools import tool

from graphs.errors import BackendError
from graphs.formatting import format_count, format_duration
from graphs.masking import build_excerpt
from graphs.models.cluster import Target
from graphs.models.diagnosis import Claim
from graphs.models.history import RELAPSE_WINDOW, PastFix, PastVerdict
from graphs.models.questions import ToolResult
from graphs.ports import ReadContext
from graphs.remediation.fix_history import classify_result, describe_past_fixes
from graphs.tools.arguments import Injected, InjectedContext, NamespaceName, TargetName
from graphs.tools.targets import resolve_name, validate_namespace

MAX_LOADED_VERDICTS, MAX_LISTED_VERDICTS = 100, 6
ACTIONS_ZH = {"restart": "重启", "rollback": "回滚", "scale": "扩容", "cordon": "迁离节点"}
RESULTS_ZH = {
    "fixed": "有效",
    "relapsed": f"后 {RELAPSE_WINDOW.seconds // 60} 分钟内复发",
    "partly_fixed": "部分有效",
    "undone": "被撤销",
    "no_help": "无效",
    "unverified": "的效果未能验证",
    "stopped": "被中止",
}


@tool("past_incidents")
async def list_past_incidents(
    context: InjectedContext, service: TargetName, incident: Annotated[int | None, Injected] = None
) -> ToolResult:
    """List the earlier incidents of `service`: causes, effective fixes and verdicts marked wrong."""
    target = await resolve_name(context, service)
    stored, now = await _load_verdicts(context, target), context.clock()
    # Exclude the current incident from its own history.
    current = [item for item in stored if item.incident == incident] or [item for item in stored if item.is_open]
    earlier = [verdict for verdict in stored if not current or verdict.incident < current[0].incident]
    cause = current[0].cause if current else ""
    same_cause = [verdict for verdict in earlier if not cause or verdict.cause == cause]
    valid = [verdict for verdict in same_cause if not verdict.marked_wrong]
    count = len(_get_incident_ids(valid))
    other_count = len(_get_incident_ids(earlier) - _get_incident_ids(same_cause))
    wrong_count = len(_get_incident_ids(same_cause)) - count
    is_truncated = len(stored) == MAX_LOADED_VERDICTS
    figures: dict[str, float | str] = {"incidents": count, "marked_wrong": wrong_count, "other_causes": other_count}
    cause_text, cause_text_zh = (f" with the cause {cause}", f"原因为 {cause} 的") if cause else ("", "")
    if valid:
        last = valid[0]
        fixes, age = last.fixes, format_duration(now - last.at)
        text = (
            f"{target} has had {'at least ' * is_truncated}{format_count(count, 'earlier incident')}{cause_text}. "
            f"The last was incident {last.incident}, {age} ago: {describe_past_fixes(fixes)}."
        )
        text_zh = (
            f"{target} 此前{'至少' * is_truncated}发生过 {count} 次{cause_text_zh}事故。"
            f"最近一次是事故 {last.incident}（{last.at:%Y-%m-%d %H:%M} UTC）：{_describe_fixes_zh(fixes)}。"
        )
        figures |= {"last_incident": last.incident, "cause": last.cause}
        figures |= {"action": fixes[-1].action, "result": classify_result(fixes[-1])} if fixes else {}
    else:
        limit_text = f" among its last {MAX_LOADED_VERDICTS} verdicts" if is_truncated else ""
        limit_text_zh = f"最近 {MAX_LOADED_VERDICTS} 条" if is_truncated else ""
        text = f"{target} has no earlier incident{cause_text} on record{limit_text}."
        text_zh = f"{target} 的{limit_text_zh}记录中没有更早的{cause_text_zh}事故。"
    if wrong_count:
        text += f" Not counted: {format_count(wrong_count, 'verdict')} marked wrong."
        text_zh += f"另有 {wrong_count} 次的结论被标记为错误，未计入。"
    if other_count:
        text += f" It had {other_count} with other causes."
        text_zh += f"另有 {other_count} 次其他原因的事故。"
    listed = [*same_cause, *(verdict for verdict in earlier if verdict.cause != cause and cause)][:MAX_LISTED_VERDICTS]
    claims = [_build_verdict_claim(verdict, now) for verdict in (*listed, *current[:1])]
    empty_claim = Claim(text=f"No severe verdict on {target} is stored", source="stored incidents", at=now)
    return ToolResult(headline=text, headline_zh=text_zh, claims=tuple(claims or [empty_claim]), figures=figures)


@tool("recent_incidents")
async def list_recent_incidents(context: InjectedContext, namespace: NamespaceName | None = None) -> ToolResult:
    """List the latest severe incidents of `namespace` or the cluster, with one entry per outage."""
    validate_namespace(context, namespace)
    scope = context.kubernetes.scope
    verdicts, now = (await _load_verdicts(context, scope or namespace))[: 2 * MAX_LISTED_VERDICTS], context.clock()
    scope_name, count = scope or namespace or context.cluster.name, len(_get_incident_ids(verdicts))
    summary = f"the latest {format_count(count, 'incident')}" if verdicts else "none on record"
    return ToolResult(
        headline=f"{scope_name}: {summary}.",
        headline_zh=f"{scope_name}：最近的 {count} 次事故。" if verdicts else f"{scope_name}：没有事故记录。",
        claims=tuple(_build_verdict_claim(verdict, now) for verdict in verdicts),
        figures={"incidents": count},
    )


async def _load_verdicts(context: ReadContext, scope: Target | str | None) -> list[PastVerdict]:
    if not context.history:
        raise BackendError("There is no database of incidents here.")
    return await context.history.load_verdicts(scope, MAX_LOADED_VERDICTS)


def _get_incident_ids(verdicts: Sequence[PastVerdict]) -> set[int]:
    return {verdict.incident for verdict in verdicts}


def _build_verdict_claim(verdict: PastVerdict, now: datetime) -> Claim:
    age_text = f"{format_duration(now - verdict.at)} ago{', still open' * verdict.is_open}"
    feedback = ", marked wrong" if verdict.marked_wrong else ", marked right" if verdict.marked_right else ""
    summary = f"{build_excerpt(verdict.headline, 200)} ({verdict.cause}{feedback})"
    text = f"Incident {verdict.incident}, {verdict.cluster} {verdict.workload}, {age_text}: {summary}"
    if verdict.fixes or not verdict.origin:  # the fix for an affected service is recorded on its origin
        text += f"; {describe_past_fixes(verdict.fixes)}"
    return Claim(text=text, source=f"incident {verdict.incident}", at=verdict.at)


def _describe_fixes_zh(fixes: Sequence[PastFix]) -> str:
    texts = dict.fromkeys(ACTIONS_ZH.get(fix.action, fix.action) + RESULTS_ZH[classify_result(fix)] for fix in fixes)
    return "，".join(texts) or "没有修复记录"
