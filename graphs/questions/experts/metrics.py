"""Topics that are answered with a metric value, its PromQL and a chart."""

from functools import partial

from graphs.questions.expert import Expert, Topic, call_tool
from graphs.questions.experts import trends
from graphs.questions.experts.generated_query import run_generated_query

REQUEST_WORDS = "(?:requests?|calls?|reqs?)"
INCIDENT_REFERENCE = (
    "(?:it|(?:all )?(?:of )?(?:this|that)|they|things|(?:the|this) (?:problem|issue|incident|outage|trouble))"
)
FAILURE_WORDS = (
    "(?:the |these |this )?(?:§(?:'s)? )?(?:errors?|failures?|5xx|latency|slowness|slowdown|problems?|issues?)"
)
TOP_POD_PHRASE = "(?:which|what) (?:§ )?pod (?:(?:of|in) § )?(?:uses|is using|has) (?:the )?(?:most|highest)"
USAGE_WORDS = (
    "us(?:e|es|ed|ing|age)|consum(?:es?|ing)|eating|taking(?: up)?|(?:使用|占用)[率量了]?|用量|[用占吃]了?"
    "|(?:how )?(?:close|near)(?: to)?|(?<=its )limits?|(?:to|of|against|near) (?:its|the) limits?|burning|hogging"
    "|enough|headroom|pressure|够不够用?|够用?|紧张|快?[打跑吃占]?[满爆]了?|水位|撑得住|吃紧"
    "|(?:chew|gobbl|suck|eat|burn|us)ing (?:up|through)|eats?|hogs?|max(?:ed|ing)(?: out)?|pegged|full|tight|hungry|hot"
    "|left|free|spare|remaining|room|starv(?:ed|ing)|还?剩下?|余量|[跑涨飙]到"
)
EMIT_VERBS = (
    "(?:thr[oe]w|spew|spitt?|spamm?|emitt?|return|produc|generat|giv|hitt?|rais|puk|bleed|pump|kick|fir)"
    "(?:e?[sd]?|n|ing?)(?: (?:out|up|off|back))?"
)


EXPERT = Expert(
    "Metrics",
    (
        Topic(
            "errors",
            partial(trends.measure_with_trend, "errors"),
            phrases=(
                "(?:(?:throwing|returning|serving|reporting) (?:any )?)?"
                "(?:err(?:or)?|fail(?:ure)?|5xx)s?(?:[ _-](?:rate|ratio|percentage|%))?|5(?:00|xx)'?(?:s|ing)",
                f"error(?:ing|ed)(?: out)?|(?:failed|failing|dropping) {REQUEST_WORDS}|failing(?! pods)",
                f"{REQUEST_WORDS} (?:(?:to|of|on|in|for) § )?(?:(?:are|have|were|that|been) )*"
                "(?:fail(?:ing|ed)?|error(?:ing|ed)(?: out)?)",
                "(?:请求|接口)?(?:错误|报错|失败|出错)(?:率|比例|数|请求)?|的?请求(?:失败|报错)|[报返]回? ?5(?:00|xx)",
            ),
            stop_words="how bad(?:ly)?|how often|a lot of|lots of|many|percent(?:age)?|share|fraction|proportion|rate|%"
            f"|{EMIT_VERBS}|{trends.TREND}|coming (?:from|out of)|http|server|bad|elevated"
            "|接口|严重|厉害|比例|占比?|百分之|出现|发生|很多|一直|多|抛出?|返回|报",
            example="What is the error rate of SERVICE in the last 30 minutes?",
            example_zh="SERVICE 最近 30 分钟的错误率是多少？",
            supports_period=True,
            subsumes=("health",),
        ),
        Topic(
            "latency",
            partial(trends.measure_with_trend, "latency"),
            phrases=(
                "(?:(?:average|avg|mean) )?(?:request )?(?:latenc(?:y|ies)|response times?|rt|request duration)",
                "slow(?:ness|(?:ed|ing)? ?down)?|sluggish|lag(?:gy|s)?|crawling|snappy"
                "|(?:how (?:fast|quickly) is (?:§|it))(?: responding)?",
                f"how long (?:do|does|are|is) (?:§ )?(?:an? )?{REQUEST_WORDS} (?:(?:to|of|in|on) § )?tak(?:e|ing)",
                "how long (?:does|is) (?:§|it) tak(?:e|ing) to (?:respond|answer|reply)|slowly|lagging",
                "tak(?:es?|ing) (?:forever|ages|(?:so|too) long)(?: to (?:respond|answer|reply|load))?"
                "|how (?:fast|quickly) does (?:§|it) (?:respond|answer|reply)|(?:wait|load) times?"
                "|how long (?:are|do) (?:people|users|customers) wait(?:ing)?|(?:要等|响应要)(?:多久|多长时间)",
                "(?:平均)?(?:请求|接口)?的?(?:延迟|延时|时延|耗时|响应时间|响应速度|响应时长)"
                "|(?:响应)?(?:慢不慢|很?慢|快不快|卡不卡|很?卡顿?)",
            ),
            stop_words="how (?:bad|high)|responses?|respond(?:s|ing)?|feel(?:s|ing)?|on average|a bit|bad|elevated"
            f"|{trends.TREND}|in (?:ms|milliseconds)|变得?|接口|响应|毫秒|严重",
            example="What is the p99 latency of SERVICE?",
            example_zh="SERVICE 的 P99 延迟是多少？",
            supports_period=True,
            subsumes=("health",),
        ),
        Topic(
            "traffic",
            partial(trends.measure_with_trend, "traffic"),
            phrases=(
                "(?:average |avg )?(?:traffic|throughput|[qrt]ps"
                "|req(?:uest)?s?(?: rate| volume| per sec(?:ond)?|/s(?:ec)?)?)",
                "(?<!cpu )load|calls|hits|busy|serv(?:ing|ed?)(?=$| right| now| at)|handl(?:ing|ed?)|receiv(?:ing|ed?)",
                "how hard is (?:§|it) (?:being|getting) hit",
                "(?:平均)?(?:流量|吞吐量?|访问量|调用量|请求(?:量|数|速率)?)(?:大不大|大(?=吗))?"
                "|每秒(?:有|处理)?|处理|收到",
            ),
            stop_words="a lot of|hitting|coming (?:in(?:to)?|through)|(?:going|flowing|pushing) (?:to|through)"
            "|(?<=requests )to|(?<=traffic )to|tak(?:es?|ing)|under|incoming|volume|process(?:es|ed|ing)?"
            "|handles|serves|(?:a|per|each) second|came in(?:to)?"
            f"|{trends.TREND}|(?:slamm|hammer|flood|swamp)ed|进来|接到|多|大",
            example="How much traffic does SERVICE get?",
            example_zh="SERVICE 的 QPS 是多少？",
            supports_period=True,
        ),
        Topic(
            "memory",
            trends.measure_memory,
            phrases=(
                "(?:memory|mem|ram)(?: (?:consumption|utili[sz]ation|footprint))?",
                f"{TOP_POD_PHRASE} (?:memory|ram)",
                "(?:run(?:ning)? )?(?:out of|low on|short of) (?:memory|ram)",
                "内存(?:消耗|利用率)?|哪个pod的?(?:占用|用)?的?内存(?:占用|使用|用得)?最[多高]",
            ),
            stop_words=f"{USAGE_WORDS}|{trends.TREND}|{trends.LEAK}",
            example="How much memory is SERVICE using?",
            example_zh="SERVICE 用了多少内存？",
            subsumes=("health", "pods"),
        ),
        Topic(
            "cpu",
            "cpu",
            phrases=(
                "cpu(?: (?:consumption|utili[sz]ation|load)|消耗|利用率|负载)?|(?:milli)?cores",
                f"{TOP_POD_PHRASE} cpu",
                "哪个pod的? ?cpu(?:占用|使用率?)?最高",
            ),
            stop_words=USAGE_WORDS,
            example="What is the CPU usage of SERVICE?",
            example_zh="SERVICE 的 CPU 使用率是多少？",
            subsumes=("health", "pods"),
        ),
        Topic(
            "restarts",
            "restarts",
            phrases=(
                "(?:container )?(?:restarts|restarted|restarting|restart count)"
                "|crash(?:[ -]?loop)?(?:ing|e?s|ed|backoff)?",
                "(?:bounc|reboot|flapp|cycl)(?:ed|ing)|dying|died|reboots|restart[ -]?loop(?:s|ing)?|崩溃|崩[了过]",
                "(?:fall(?:s|ing)?|fell) over|(?:一直|反复|老是?)在?挂",
                "(?:when )?(?:did|does) (?:§|it|any pods?|any § pods?|the pods)(?: pods)? (?:last )?restart",
                "重启(?:次数|[了过]+(?:几|多少)次|过|了|情况)|(?:有没有|有|是否|在|多少次|几次|一直|频繁)重启",
            ),
            stop_words="how (?:many times|often)|a lot|at all|keeps?|containers?|容器|stuck(?= in)"
            "|so far|times|over and over|几次|几回|一直|频繁|老是?|反复|发生过?|出现过?|过",
            example="How many times has SERVICE restarted?",
            example_zh="SERVICE 重启了几次？",
            supports_period=True,
            is_historical=True,
            subsumes=("pods",),
        ),
        Topic(
            "onset",
            "onset",
            phrases=(
                "since (?:when|what time)|(?:for )?how long(?:'?s| has| have|$)|(?:start|onset) time",
                f"(?:how long|since when) (?:has|have|is) (?:§|{INCIDENT_REFERENCE}) "
                "(?:been )?(?:down|broken|unhealthy|acting up)",
                f"when(?:'d| has| have)? (?:{INCIDENT_REFERENCE}|{FAILURE_WORDS}) "
                "(?:all |first )?(?:start(?:ed)?|beg[aiu]n|kick(?:ed)? off|broke)",
                f"(?:when|what time) did (?:{INCIDENT_REFERENCE}|{FAILURE_WORDS}(?: (?:in|on|of) §)?) "
                "(?:first )?(?:start|begin|kick off|appear|show up|go (?:wrong|bad))(?: (?:to fail|failing))?",
                "when did (?:§|it) (?:break|go (?:down|bad)|get slow|slow down)"
                "|how long ago did (?:it|this) (?:start|begin)",
                "when did § (?:start|begin) "
                "(?:to fail|failing|erroring|(?:throwing|returning) errors|(?:getting|being) slow|acting up)",
                "how far back does (?:it|this|that) go",
                "从?(?:什么时候|啥时候?|何时|几点)(?:开始|起)(?:出现|变|出问题)?",
                "(?:已经)?(?:(?:持续|挂|坏|出问题|异常)了?)?(?:多久|多长时间)了?",
            ),
            stop_words="going on|happening|like this|this way|(?<=been )(?:bad|acting up)"
            "|(?:this|the) (?:problem|issue)|问题|故障|异常|不正常|挂|坏|出现?|这样|变",
            example="Since when has SERVICE been failing?",
            example_zh="SERVICE 从什么时候开始出问题的？",
            is_historical=True,
            subsumes=("errors", "latency"),
        ),
        Topic(
            "affected",
            lambda context, task: call_tool("affected", context, task, by=task.question.target),
            phrases=(
                "(?:affected|impacted|hit|suffering|involved|caught up|dragged (?:down|in(?:to)?))"
                "(?: by (?:this|it|that))?",
                "(?:is|does|did|has) (?:this|it|that) (?:also )?"
                "(?:affect|impact|hitt?|hurt|reach|spread)(?:ing|ed)?(?: to)? §",
                "(?:any )?(?:impact|effect) (?:on|to) §",
                "(?:受到?了?|被)(?:影响|波及|牵连|连累|拖累)到?|(?:影响|波及)到?了?(?=§)|(?<=§)也?有(?:没有)?影响",
            ),
            stop_words="(?:this|the) (?:incident|outage)|by|这个?(?:问题|故障)|故障",
            example="Is SERVICE affected too?",
            example_zh="SERVICE 也受影响了吗？",
        ),
        Topic(
            "query",
            run_generated_query,
            phrases=(),  # only a model routes here
            example="Any other number from Prometheus, such as open connections or queue length",
            example_zh="Prometheus 中的其他数值",
            supports_period=True,
        ),
    ),
)
