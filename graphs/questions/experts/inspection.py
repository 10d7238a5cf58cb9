"""Topics for the health of a service, a node or a namespace, and for the cause of a failure."""

from graphs.models.questions import QuestionTask, ToolResult
from graphs.ports import ReadContext
from graphs.questions.expert import Expert, Topic, call_tool


async def answer_health(context: ReadContext, task: QuestionTask) -> ToolResult:
    return await call_tool("namespace_health" if task.namespace else "health", context, task)


EXPERT = Expert(
    "Inspection",
    (
        Topic(
            "health",
            answer_health,
            phrases=(
                "(?:un)?healthy|health(?: check)?|status|(?<!^)ok(?:ay)?"
                "|fine|good|stable|alright|all right|broken|inspect",
                "(?:everything|all) (?:is )?(?:ok(?:ay)?|fine|good|healthy|well)|problems?|issues?|(?:in )?trouble",
                "(?:sanity|pulse)[ -]check|degraded|borked|busted|hosed|on fire|happy|up or down|up and running",
                "holding up|(?:mis)?behaving|acting up|(?:working|running) (?:fine|ok|well|normally|properly)"
                "|back to normal",
                "(?:is|are) (?:§|it|they) (?:still |back )?(?:up|down|alive|working|running)$"
                "|(?<=§ )(?:down|dead|alive)(?![ a-z])",
                "^(?:how(?:'s|s| is| are)|(?:what|how) about|check(?: on)?|and) "
                "(?:(?:the )?§(?: service| namespace)?|it|(?:things|everything)(?: in §)?)"
                "(?: doing| looking)?(?: now)?$|^§$",
                "健康(?:状况|状态)?|健不健康|(?:运行)?(?:正不正常|正常|状态|状况)|还好|还行|没事|有事|没问题"
                "|没毛病|稳不稳|稳定|宕机|活着|[有出]了?(?:没有|什么|啥)?(?:问题|异常|故障)|挂了|巡检|检查",
                "^§(?:服务)?(?:现在|目前)?(?:呢|怎么样了?|咋样了?|是?(?:什么|啥)情况)$",
            ),
            stop_words="everything|anything|things|something|all|一切|稳定|运行",
            example="Is SERVICE healthy? (also for a namespace)",
            example_zh="SERVICE 正常吗？（也可以问命名空间）",
            supports_namespace=True,
            supports_node=True,
            subsumes=("pods",),
        ),
        Topic(
            "cause",
            answer_health,
            phrases=(
                "why|(?:what(?:'s|s| is)|anything|something) (?:wrong|the matter|up|going on|happening)",
                "(?:what(?:'s|s| is) )?(?:root cause|the cause|causing)|(?:what|where)(?:'s| is) the origin|diagnose",
                "what broke|what went wrong|哪里?出了?(?:毛病|问题)",
                "(?:which|how many) (?:§ )?pods? (?:(?:of|in) § )?(?:are|is) (?:failing|bad|broken|unhealthy|sick)",
                "(?:should (?:i|we)|do (?:i|we) need to|(?:will|would) it help to) (?:restart|roll ?back)",
                "^what happened(?: (?:to|with) §)?$|发生了?什么事?了?",
                "为什么|为啥|怎么了|咋了|(?:怎么|咋)回事|(?:根本)?原因|根因|源头[是在]哪?[里儿]?"
                "|哪[些个]pod(?:有问题|异常|在?报错)",
                "(?:要不要|需不需要|需要|该不该)(?:重启|回滚)",
            ),
            stop_words="keeps?|behind|likely|think|(?:this|the) (?:incident|outage|alert)"
            "|一直|这么|总是|导致|引起|可能",
            example="What is wrong with SERVICE?",
            example_zh="SERVICE 为什么报错？",
            supports_namespace=True,
            supports_node=True,
            subsumes=("health", "errors", "latency", "restarts", "pods"),
        ),
    ),
)
