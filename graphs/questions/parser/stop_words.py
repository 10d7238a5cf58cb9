"""Stop words, which may occur in any question because they do not change its meaning.

The words form an allowlist, because only a dictionary distinguishes "damn latency" from "kafka latency". Do not add a
negation, comparison, number, time, unit, or noun that could name a service, metric or filter. A workload whose name is
a stop word is still parsed as a name.
"""

# Function words. Unlike STOP_WORDS, one of these is ambiguous if a workload has the same name.
FUNCTION_WORDS = (
    "what|what's|whats|how|how's|hows|how many|how much|is|are|there|there's|has|have|having|been|do|does|the|a|an|any"
    "|some|of|for|in|on|with|at the moment|its|it|it's|this|that|their|they|our|my|me|us|we|i|you|'s|show|show me|tell"
    "|give|get|gets|getting|list|see|seeing|check|look|looks|looking|look at|looks? like|looking like|can|could|would"
    "|please|pls|plz|hey|hi|hello|thanks|thx|(?:want|need|like) to (?:know|see)|i'd|now|right now|current|currently|atm"
    "|still|again|too|also|as well|recent|recently|lately|latest|number|count|total|overall"
    "|what about|how about|so|just|quick(?:ly)?"
    "|high|chart|graph|plot|stats|numbers|metrics|doing|(?:the|this|that|our) (?:service|app|workload|deployment)"
    "|(?<=§ )(?:service|svc|app|workload|namespace|ns)|(?:service|svc|app|workload|namespace|ns)(?= §)"
    "|tell me about|(?:what )?(?:kind|sort) of|pull up|(?<=check )(?:if|whether)|(?<=me )(?:if|whether)|at present"
    "|^ok(?:ay)?|^(?:yo|um+|hm+|wait|alright|right|btw|sorry|folks|team)|quick question|question|any idea|do you know"
    "|(?<=know )(?:if|whether)|let me know|find out|remind me|(?:take"
    "|have) a look(?: at)?|(?:i'm )?(?:wondering|curious)"
    "(?: if| whether)?|actually|really|exactly|roughly|even|maybe|possibly|by any chance|thank you|mind|real quick"
    "|seems?(?: to be)?|appears?(?: to be)?|showing|sitting at|at(?=$)|like(?=$)|be|being|got|we're|we've|i'm|am|that's"
    "|these|those|them|here|any of|signs? of|situation|level|figures?|info|details|summary|overview|update|rundown"
    "|across|over (?:on|in|at)|(?<=§ )side|at this point|as of now|or not(?=$)"
    "|or (?:is it )?just (?:us|this one)|about",
    "请问|请|麻烦|帮我|帮忙|给我|告诉我|我想知道|我想看|能不能|可以|你好|谢谢|看看|看一下|看下|看一看|看|查看"
    "|查询|查一下|查下|查查"
    "|查|显示|列出|一下|现在|目前|当前|此刻|最近|近期|最新|是多少|多少|几个|多大|什么|哪些|怎么样|怎样|咋样|如何"
    "|情况|有没有|是不是"
    "|是否|有无|没有?(?=[?]?$)|有|是|的|了|吗|么|呢|啊|呀|吧|它|还|也|都|在|一共|总共|个|次|数量|这次|这个(?!§)"
    "|一眼|咋|啥"
    "|高不高|很?高|多不多|多(?=吗)|曲线|图表|(?:这个|该|此)服务|(?<=§)(?:这个)?(?:服务|应用|命名空间)[里中下]?"
    "|(?:服务|命名空间)(?=§)|(?<=§)[里中上]"
    "|(?<=§)[这那]边|(?<=§)(?:命名空间)?[下里]面?的?(?:所有|这些)?服务|我们|咱们|我|你|想|能|问一?下|确认|瞅瞅"
    "|瞧瞧|拉一?下|发我"
    "|大概|大约|到底|具体|整体|总体|实时|这会儿?|眼下|一些|点儿?(?=[慢高多])|这些|那么?|嘛|哈|哦|啦|呗|好像|感觉"
    "|是啥|什么样|水平|数据",
)
EXCLAMATIONS = """
    ah ahh argh aw aww bruh crap cool damn dammit damnit darn eh ffs fml fuck geez gosh great ha haha heck hell hmm holy
    huh idk imo jeez jesus christ god lmao lol man meh nice oh oof ooh oops omg omfg ouch phew shit sigh smh tbh ugh uh
    uhh umm welp well whoa wow wtf wth yay yea yeah yep yes yikes yup fyi anyway anyways alrighty sure
"""
COURTESIES = """
    kindly cheers ty tia thanku thankyou thnx tnx appreciate appreciated apologies pardon excuse heya hiya howdy sup
    guys dude bro buddy mate pal friend everyone everybody y'all yall bot triaged asap urgent urgently immediately stat
"""
ADVERBS = """
    absolutely actively already apparently approx approximately awfully badly basically certainly clearly completely
    consistently constantly continually continuously definitely especially essentially evidently extremely fairly
    finally frankly frequently generally genuinely honestly hopefully horribly indeed insanely kinda literally
    noticeably obviously perhaps potentially precisely presently pretty probably prob quite rather really repeatedly
    ridiculously rly rn seemingly seriously significantly simply slightly somehow somewhat sorta specifically srsly
    suddenly super supposedly surely terribly totally truly unusually abnormally very weirdly yet anymore though tho
    then much many lots lot bit little tons loads briefly
"""
ADJECTIVES = """
    actual awful bloody crazy damned dumb effing freaking frickin friggin fucking goddamn horrible insane nasty poor
    real rough scary serious severe silly stupid terrible ugly wild weird odd strange unusual abnormal funny fishy
    suspicious obvious notable noteworthy interesting relevant important significant concerning worrying alarming
    worried concerned afraid tired sleepy awake confused huge big massive heavy low elevated excessive
    decent sane brief general basic simple able possible
"""
INFORMAL_WORDS = """
    u ur r ya your yours im ive i've i'll you're you've they're theyre they've theres thats it'll what're how're wat
    wut wht hw teh lemme gimme wanna gotta lets let's let someone somebody anyone anybody something anything thing
    things stuff if whether wise clue clues hint hints chance picture sense
"""
# These verbs are stop words in every inflection.
VERBS = """
    ask bother guess hear hope know knew look mention notice reckon remember see saw seen seem sound suppose suspect
    tell told think thought understand wonder worry feel felt keep kept stay remain continue experience complain help
    wake woke sleep panic
"""
# These are stop words only as imperatives, not as nouns ("payments fetch latency").
IMPERATIVES = """
    bring confirm describe dig display dump explain eyeball fetch find glance grab investigate paste peek print provide
    pull review send share summarise summarize verify view
"""
VERB_LOOKBEHIND = "".join(
    f"(?<!{word} )" for word in ("§", "'s", "the", "any", "its", "many", "of", "for", "on", "in", "to")
)
PHRASES = (
    "(?:got|been|being|was|getting) paged|(?:woke|woken|waking)(?: me)? up|paged(?: me)?|i'?m on[ -]?call|half asleep"
    "|(?:customers|users|people|support)(?: are| is)? (?:complain|report|say)(?:s|ing)?|good (?:morning|evening)"
    "|quick one|one more (?:thing|question)|by the way|on earth|in general|at all|as usual|these days|hold on|hang on"
    "|(?:sorry|hate) to (?:bother|bug|ask)|(?:want|need|trying|able) to|(?:^|(?<=i ))(?:need|want)|to me|to you"
    "|double[ -]check|heads up"
    "|(?:figure|find|check|work) out|(?:look|dig)(?:ing)? into|(?:dig|bring|look) up|going on|like crazy|as hell|af"
    "|(?:looks?|looking|seems?|feels?|sounds?) like|like(?= (?:on|in|for|at|now|right|rn|atm)\\b)|(?<=how's )it going"
    "|^but|^(?:is|are|has|have|does)n'?t|in (?:terms|the way) of|regarding|re(?=:)|w/|sort of|kind of|right(?=$|[,?])"
)
# Phrases that describe the user's situation.
SITUATION_PHRASES = (
    "(?:pager|page|alert|alarm|phone)s? (?:just |is |are |has |keeps? )*(?:went off|going off|gone off|fired|firing"
    "|rang|ringing|buzz(?:ed|ing)|came in)|(?:got|getting) (?:an?|another) (?:page|alert|alarm)"
    "|(?:boss|manager|lead|cto|management|support|customers?|people)(?: is| are| keeps?)? (?:ask(?:s|ing)?|wants?)"
    "(?: to know)?|before (?:i|we) (?:go(?: back)? to (?:bed|sleep)|sleep|escalate|sign off|log off|hand over)"
    "|should (?:i|we)(?= (?:be )?(?:worr|concern|know|panic))|(?<=i )should(?= know)|(?<=we )should(?= know)"
    "|just (?:joined|got here|logged (?:on|in)|took over)|catch(?:ing)? (?:me )?up|fill me in|out of curiosity"
    "|(?:making|to be) sure|when you (?:can|get a (?:sec|second|chance|minute))|no rush|deja vu|familiar"
    "|where (?:are we|do we stand)(?: at)?|the (?:damage|deal|story|verdict|word|score)"
    "|(?:going|about) to(?= run (?:out|low))"
    "|(?:go|read|look|skim|comb|run) (?:through|over)(?= (?:the|its|§))|(?:run|read|shoot|throw|toss|hit) me"
    "|(?<=you )(?:read|open|run)|^(?:read|open|scan|skim)(?= (?:the|its)\\b)"
    "|(?:告警|报警|电话|手机)(?:又|一直)?(?:响|来|炸)了?|(?:老板|领导|客服|业务方|产品)(?:在|又)?(?:问|催)|睡觉?前|刚(?:醒|接手)"
    "|翻(?:一下|翻)|扫一[眼下]|过一[遍下]|怎么(?=[这那]么)"
)
CHINESE_WORDS = """
    哎 唉 诶 欸 哎呀 哎哟 嗯 呃 额 喂 嗨 哇 咦 噢 喔 哟 呐 哇塞 嘞 咯 喽 捏 滴 哒 卧槽 我靠 我去 靠 妈的 天哪 完了
    救命 糟了 尼玛 他妈 大佬 大哥 老哥 兄弟 哥们 老铁 各位 大家 同学 机器人 您 您好 劳驾 辛苦 拜托 多谢 感谢 打扰
    不好意思 抱歉 求 帮 给 把 替 赶紧 赶快 快点 快速 马上 立刻 顺便 先 再 又 就 才 还是 仍然 依然 仍 依旧 已经 正在
    一直 总是 老是 老在 经常 不停 不断 持续 反复 突然 忽然 居然 竟然 究竟 真的 真 确实 的确 其实 似乎 貌似 看起来
    看上去 看着 听说 据说 估计 可能 应该 也许 大致 差不多 有点 有点儿 有些 稍微 特别 非常 十分 挺 蛮 太 好 很 超级 巨
    贼 这么 那么 这样 如此 厉害 严重 明显 离谱 奇怪 可疑 值得注意 有用 线索 东西 样子 啥样 怎么个 方面 这块 那块 这边
    那边 这里 那里 这儿 这 那个 然后 所以 另外 对了 话说 不过 但是 而且 知道 想知道 了解 觉得 认为 发现 注意 瞅 瞧 瞄
    瞟 一瞅 看到 见 说说 说下 讲讲 问问 问 告诉 汇报 分析 排查 确认 核实 统计 找 捞 拉 调出 贴 发给我 发一下 出来
    下(?=§) 来着 来 着 得 地 到(?=多少) 刚才 刚刚 刚 此时 现 这阵子 行不行 行吗 好不好 对吧 对不对 简单 详细 大不大 低
    被叫醒 被吵醒 收到告警 收到报警 (?:用户|客户|有人)(?:反馈|投诉|说)
"""


def _build_inflection_pattern(verb: str) -> str:
    return f"{verb.removesuffix('e')}(?:e?[sd]?|ing?)" if verb.endswith("e") else f"{verb}(?:s|ed|ing?)?"


_UNCONDITIONAL_WORDS = f"{EXCLAMATIONS} {COURTESIES} {ADVERBS} {ADJECTIVES} {INFORMAL_WORDS}".split()
STOP_WORDS = (
    "|".join([*_UNCONDITIONAL_WORDS, *map(_build_inflection_pattern, VERBS.split())]),
    f"{VERB_LOOKBEHIND}(?:{'|'.join(IMPERATIVES.split())})",
    PHRASES,
    SITUATION_PHRASES,
    "|".join(CHINESE_WORDS.split()),
)
