"""Topics for pods, events, logs and changes. A request for a fix only starts an ordinary triage."""

import re

from graphs.models.questions import QuestionTask, ToolResult
from graphs.ports import ReadContext
from graphs.questions.expert import Expert, Topic, call_tool, extend_result

REQUEST_PREFIX = "(?:(?:please|pls|plz|just|ok|hey|ugh|can you|could you|go ahead and|let's),? )*"
REQUEST_PREFIX_ZH = "(?:请|麻烦|帮我|帮忙|赶紧|快|先|直接)*"
FIX_TARGET = (
    "(?:§ in (?:the )?(?:namespace )?§(?: namespace)?|§|it|them|this|the § service"
    "|(?:the|those|these|its) (?:§ |bad |failing |broken )?pods(?: (?:of|in) §)?)"
)


async def answer_changes(context: ReadContext, task: QuestionTask) -> ToolResult:
    result = await call_tool("changes", context, task)
    if not re.search(r"\bwho\b|谁", task.question.text, re.ASCII):
        return result
    return extend_result(result, "I cannot see who made a change.", "我看不到变更是谁做的。")


async def answer_fix_request(context: ReadContext, task: QuestionTask) -> ToolResult:
    """Return a result that requests a triage. The verdict selects the fix; the requested action is ignored."""
    target = task.target
    return ToolResult(
        headline=f"{target}: a message changes nothing. A fix needs a triage that calls for it, and an approval.",
        headline_zh=f"{target}：消息本身不会改动集群。修复须由诊断提出，并经人批准。",
        triage_target=target,
    )


EXPERT = Expert(
    "Operations",
    (
        Topic(
            "pods",
            "pods",
            phrases=(
                "(?:which |all (?:the )?)?(?:§ )?(?:pods?|replicas?|instances?)(?: status)?|(?:un)?ready|running",
                "(?:pods?|副本|实例)(?:数量?|的?状态|列表)?|就绪|在?运行|在跑",
            ),
            stop_words="(?:come |came |back )?up|all|state|alive|live|where|台|份|起来|全部?|所有",
            example="How many pods of SERVICE are ready?",
            example_zh="SERVICE 有几个 Pod？",
        ),
        Topic(
            "events",
            "events",
            phrases=("(?:(?:kubernetes|k8s) ?)?(?:warning ?)?(?:events?|(?:告警|警告|异常)?事件)",),
            example="Any warning events for SERVICE?",
            example_zh="SERVICE 有什么事件？",
            stop_words="anything|unusual|happening|reported",
            supports_period=True,
            supports_node=True,
            subsumes=("pods",),
        ),
        Topic(
            "logs",
            "logs",
            phrases=(
                "logs?(?: lines| says?)?|logging",
                "anything (?:odd |unusual )?in (?:the |its )?(?:§(?:.s)? )?logs|logs (?:of|for) § say",
                "日志[里中]?(?:说了?|显示|写了)?",
            ),
            stop_words="tail|cat|output|errors? lines|lines|exceptions?|stack ?traces?|报的?(?:啥|什么)错|fetch|grab"
            "|anything|something|interesting|suspicious|unusual|useful|weird|odd|saying|says?"
            "|messages?|异常|内容|信息|打印?",
            example="What is in the logs of SERVICE?",
            example_zh="SERVICE 的日志里有什么？",
            subsumes=("errors", "pods", "health"),
        ),
        Topic(
            "changes",
            answer_changes,
            phrases=(
                "(?:anything |something )?(?:changed?|changes|deployed|released|rolled out)",
                "(?:when )?(?:(?:was|is) )?(?:(?:§|it) )?(?:the )?(?:last |latest )?(?:§ )?"
                "(?:(?<!^)(?:deploy|release)|deploys|deployed|releases|rollouts?)",
                "(?<!^)(?:ship|push|touch|roll out)|shipped|pushed|touched|(?:went|gone|go) out|modified|updated",
                "mess(?:ed|ing)? with|tweak(?:ed)?|landed|what(?:'s| is) new|new (?:version|build)"
                "|上[过了]线|发[过了]新版本?",
                "(?:when was the last|recent|any|last|latest) deployments?",
                "(?:做|有)?过?(?:变更|改动|变动|发布|发版|部署|上线)过?(?:记录)?|[改变动]了(?:什么|啥)?"
                "|更新[过了]|发[过了]版|[改动]过|(?<=谁)[改动]了",
                "(?:上次|上一次|最近一次|最后一次)(?:发布|发版|部署|上线)是?在?(?:什么时候|啥时候|何时)?",
            ),
            stop_words="config(?:uration)?|new|made|to|(?:any|some)(?:one|body|thing)|version|code"
            "|who|(?:right |just )?before (?:this|that|it|the (?:alert|incident|page))(?: started| began| fired)?"
            "|配置|人|谁|新|版本|代码",
            example="What changed in SERVICE?",
            example_zh="SERVICE 最近有什么变更？",
            supports_period=True,
            is_historical=True,
        ),
        Topic(
            "fix",
            answer_fix_request,
            phrases=(
                f"^{REQUEST_PREFIX}(?:restart|bounce|reboot|fix|roll ?back"
                f"|revert) {FIX_TARGET}(?:,? (?:please|pls|plz|now|asap))*$",
                f"^{REQUEST_PREFIX}roll (?:§|it) back(?:,? please)?$",
                f"^{REQUEST_PREFIX_ZH}(?:(?:重启|回滚|修复)一?下?(?:§|它)?|把?(?:§|它)(?:重启|回滚)一?下"
                "|把(?:§|它)(?:重启|回滚)了?)吧?$",
            ),
            example="Restart SERVICE (this starts a triage, whose card asks for approval)",
            example_zh="重启 SERVICE（只会发起诊断，由卡片请求批准）",
        ),
    ),
)
