"""Searches runbooks and quotes the matching passages verbatim."""

import re
from collections.abc import Sequence
from typing import Annotated

from langchain_core.tools import tool

from graphs.errors import DeclinedError
from graphs.formatting import format_count, format_list
from graphs.masking import build_excerpt
from graphs.models.cluster import Target
from graphs.models.diagnosis import Claim, Gap
from graphs.models.knowledge import RunbookSearchResult
from graphs.models.questions import ToolResult
from graphs.ports import ReadContext
from graphs.tools.arguments import Injected, InjectedContext, QuestionText
from graphs.tools.text import normalize_question

# Question words that are not search terms.
SEARCH_STOP_WORDS = re.compile(
    r"(?<![\w./-])(?:a|about|according|again|an|and|any|anything|are|at|be|by|can|could|cover(?:s|ing)?|deal|did|do"
    r"|docs?|documentation|documented|does|find|fix|for|from|gets?|give|got|guide|handle|has|have|here|how|i|if|in"
    r"|instructions|is|it|its|keeps?|know|look(?: up)?|me|my|need|now|of|on|or|our|play ?books?|please"
    r"|procedures?|resolve"
    r"|run ?books?|says?|search|should|show|sop|steps|tell|that|the|there|this|to|troubleshoot|us|was|we|what|when"
    r"|where|which|why|with|would|you)(?:'s)?(?![\w/-]|\.\w)"
    r"|(?:运维|操作|应急|处理|排障|运行)?(?:手册|预案|文档|指南|步骤|流程)[里中上]?|怎么[办样说写]?|如何|怎样|应该|处理|解决"
    r"|排查|修复|有没有|是否|关于|相关|对应|请问|帮我|给我|我们|一下|什么|哪些|哪里|这个|那个|时候|出现|遇到|发生|查找|搜索"
    r"|[的了吗呢吧啊我该]|^[有查找请]|时(?= |$|怎|如|应|该)(?<![超耗延小定实临同]时)",
    re.ASCII,
)


@tool("runbooks")
async def search_runbooks(
    context: InjectedContext,
    query: QuestionText,
    target: Annotated[Target | None, Injected] = None,
    alerts: Annotated[Sequence[str], Injected] = (),
) -> ToolResult:
    """Search the team's runbooks for `query`, and quote the best matches with their file and heading."""
    text = normalize_question(query)
    if not context.runbooks:
        reason = "No runbooks are set up. Set runbooks.directory."
        raise DeclinedError(reason, "尚未配置运维手册，请设置 runbooks.directory。")
    terms, name = _extract_search_terms(text, target), target.name if target else ""
    if terms:  # generic runbooks name no service, but a single term could match another service's runbook
        is_specific = len(re.findall(r"[\u3400-\u9fff]{2}|[a-z0-9]+", terms)) > 1
        searches = [(terms, name), *([(terms, "")] if is_specific or name not in text else [])]
    elif name or alerts:
        searches = [*((alert, name) for alert in alerts), *((alert, "") for alert in alerts), ("", name)]
    else:
        raise DeclinedError("Say what the runbook should be about.", "请说明要找哪方面的手册。")
    for search_text, required_name in dict.fromkeys(searches):
        if (result := await context.runbooks.search_passages(search_text, required_name)).passages:
            return _build_passage_result(context, result, "" if required_name else name)
    query_text = build_excerpt(f"{name} {terms}" if name in text else terms or name, 100)
    files = format_count(result.file_count, "runbook")
    return ToolResult(
        headline=f'Nothing found: no good match for "{query_text}" in {files}.',
        headline_zh=f"未找到：{result.file_count} 份手册中没有与“{query_text}”相符的内容。",
        claims=(Claim(text=f"Searched {files}", source="runbooks.directory", at=context.clock()),),
        figures={"passages": 0},
        gaps=_build_skipped_file_gaps(result),
    )


def _extract_search_terms(text: str, target: Target | None) -> str:
    if target:
        text = re.sub(rf"(?a)(?<![\w-])(?:[a-z0-9-]+/)*{re.escape(target.name)}(?:'s)?(?![\w-])", " ", text)
    return " ".join(re.findall(r"\w(?:[\w./-]*\w)?", SEARCH_STOP_WORDS.sub(" ", text)))


def _build_passage_result(context: ReadContext, result: RunbookSearchResult, missing_name: str) -> ToolResult:
    best = result.passages[0]
    return ToolResult(
        headline=f"See {best.citation}." + (f" It does not name {missing_name}." if missing_name else ""),
        headline_zh=f"参见 {best.citation}。" + (f"其中没有提到 {missing_name}。" if missing_name else ""),
        claims=tuple(Claim(text=item.text, source=item.citation, at=context.clock()) for item in result.passages),
        figures={"passages": len(result.passages), "file": best.file, "heading": " > ".join(best.headings)},
        gaps=_build_skipped_file_gaps(result),
    )


def _build_skipped_file_gaps(result: RunbookSearchResult) -> tuple[Gap, ...]:
    return (Gap(what="some runbooks", reason=f"Left out: {format_list(result.skipped, 3)}."),) * bool(result.skipped)
