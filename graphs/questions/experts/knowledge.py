"""Topics for runbooks and past incidents."""

from graphs.models.questions import QuestionTask, ToolResult
from graphs.ports import ReadContext
from graphs.questions.expert import Expert, Topic, call_tool
from graphs.tools.text import MAX_QUESTION_LENGTH

MAX_ALERTS = 3
INCIDENT_REFERENCE_ZH = "(这[个种样]?的?|类似的?|同样的?)?(问题|情况|故障|事故|事)?"


async def _answer_runbook_question(context: ReadContext, task: QuestionTask) -> ToolResult:
    """Search the runbooks for the question of `task`.

    In an incident's thread, a question without search terms is searched by the incident's alert names.
    """
    question, alerts = task.question, []
    target = task.target or question.target
    if question.incident and context.history and context.runbooks and target == question.target:
        alerts = await context.history.load_alert_names(question.incident)
    query = question.text[:MAX_QUESTION_LENGTH]  # normalization can lengthen the text
    return await call_tool("runbooks", context, task, query=query, target=target, alerts=alerts[:MAX_ALERTS])


EXPERT = Expert(
    "Knowledge",
    (
        Topic(
            "precedents",
            "past_incidents",
            phrases=(
                r"(ever )?(happen(ed)?|occur(red)?|seen|had|broken?|failed|done|do|did|see|hit|have|r[au]n into"
                r"|(come|came) up)( (something |anything )?(like )?(this|that|it|the)( exact)?( same)?( one| thing)?)?"
                r"( (problem|issue|error|incident)s?)?( (to|on|in|with|for) §)?"
                r"( ever)? (before|previously|in the past)( to)?",
                r"recurring|recurrence|(a )?repeat (incident|offender)|(known|familiar) (issue|problem)"
                r"|ring (a|any) bells?",
                r"ever (happened|occurred)( to)?",
                r"when did (this|that|it) (last happen|happen last)( to)?",
                r"(when was the )?(past|previous|earlier|prior|similar|last) (incident|outage)s?",
                r"(incident|outage) history|history of (incident|outage)s",
                r"(helped|fixed|worked|solved|resolved|(did|was) (we |you )?(do|done|fix|solve|resolve))"
                r"( (it|this|that|§))?( (for|on|with) §)? (the )?(last time|before|previously)",
                r"happened( to §)? (the )?last time",
                r"(the )?first time",
                f"{INCIDENT_REFERENCE_ZH}(以前|之前|过去|曾经|历史上)§?(有没有|是否|是不是|有)?也?(发生|出现|遇到|碰到|遇见|出|见"
                f"|有)过{INCIDENT_REFERENCE_ZH}",
                f"{INCIDENT_REFERENCE_ZH}(发生|出现|遇到)过{INCIDENT_REFERENCE_ZH}",
                r"(这是)?第一次(发生|出现)?",
                r"上一?次§?(出问题|出故障|故障)?是?(怎么|如何|怎样)(解决|处理|修复|恢复|修好?)",
                r"上一?次§?是?(什么|哪个)(办法|方法|操作|措施)?(有效|有用|管用)",
                r"(历史|以前的|之前的|过去的|类似的?)(故障|事故)(记录)?",
            ),
            stop_words="(?:fixed|helped|solved|worked)|done|one|ever|something|anything|like this|similar"
            "|这[个种]?(?:问题|情况|故障)",
            example="Has this happened before to SERVICE, and what helped last time?",
            example_zh="SERVICE 以前发生过吗？上次是怎么解决的？",
            is_historical=True,
            supports_node=True,
        ),
        Topic(
            "runbooks",
            _answer_runbook_question,
            phrases=(
                r"(run|play) ?books?|docs|documentation|procedures?|sop",
                r"how (do|can|should) (i|we)|how to",
                r"what (do|should) (i|we) do( (when|if|about))?",
                r"手册|预案|文档|指南|怎么办"
                r"|(怎么(?![样了回会又还老总]|[这那]么|一直|突然)|怎么(?=回滚)|如何|怎样)(?=[\u4e00-\u9fff])(?![呢啊呀了])",
            ),
            example="What does the runbook say about connection pool exhausted?",
            example_zh="手册里关于连接池耗尽是怎么说的？",
            is_search=True,
            supports_node=True,
        ),
    ),
)
