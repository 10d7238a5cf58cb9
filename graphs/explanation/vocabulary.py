"""Maps words to concepts. An unlisted word is its own concept, so it is accepted only if the facts contain it."""

import re

# Do not add words that express a judgement, direction, amount, order or cause.
_NEUTRAL_WORDS = """
a about according across against ago also am amount an and app application approximately are around as at average
baseline be been being beside both but by came come compared concluded container count currently data did do does
during each evidence fact figure for formerly from get go goes got had has have having held hold in instance into is
it its itself level log machine made mean measure node now number of older on ongoing other out peer per period pod
present previously rate ratio reach remaining replica report request rest roughly rule run s said say see seen service
share show shown sibling sit some stand stay still stood than that the their them there these they this those through
to total usage use usual value versus vs was way went were where whereas which while whole whose window with within
workload
的 了 是 为 有 在 中 个 和 与 及 而 但 其 其中 该 此 这 这些 它 们 约 大约 左右 达 达到 到 至 从 于 对
比 已 已经 正在 一直 目前 当前 现在 仍 也 服务 请求 节点 副本 实例 容器 日志 显示 平均 用量 使用 率 其余 其他
其它 平时 通常 前 内 出现 发生 共
"""
# The first word of each line is the concept of that line.
_SYNONYMS = """
errors error fail failure 错误 失败 出错 报错
latency response 延迟 耗时 响应
traffic load throughput 流量
memory 内存
restart 重启
deploy revision rollout roll release version 发布 版本 部署 上线
rise rose risen high higher increase grow grew grown growth climb jump spike surge balloon elevated above up
rise 升 升高 上升 增加 增长 高
fall fell fallen low lower decrease drop decline below 降 下降 降低 减少 低
slow slower slowness slowdown sluggish 慢 变慢
trouble problem fault issue incident bad unhealthy affect suffer 故障 问题 异常 影响
good healthy recover fine ok okay normal well stable unaffected work operational 正常 健康 恢复
down unavailable 宕机 不可用
crash die dying crashloop 崩溃
hung hang stuck 卡住
start begin began begun originate 开始 始
change edit 变更 修改
near close 接近
limit maximum ceiling 上限
ready 就绪
all every 所有 全部 都
only confine 只 仅
not no none never neither cannot nothing t isn aren hasn haven doesn don didn wasn 不 未 没 没有 无
cause because so therefore due explain 因为 由于 导致 所以 原因
maybe may might likely probably possibly perhaps suggest hint point favour favor 可能 或许
"""
METRIC_CONCEPTS = frozenset({"errors", "latency", "traffic", "memory", "cpu"})
_SUFFIX = re.compile(r"(?:ies|ied|ily|ings?|ly|ed|e?s|[ey])$")


def _stem_word(word: str) -> str:
    root = _SUFFIX.sub("", word) if len(word) > 3 else word
    return re.sub(r"(.)\1$", r"\1", root).removesuffix("e")


_CONCEPT_BY_WORD = dict.fromkeys(_NEUTRAL_WORDS.split(), "")
_CONCEPT_BY_WORD |= {word: line.split()[0] for line in _SYNONYMS.splitlines() for word in line.split()}
_CONCEPT_BY_STEM = {_stem_word(word): concept for word, concept in _CONCEPT_BY_WORD.items() if len(word) > 2}
_CHINESE = sorted((word for word in _CONCEPT_BY_WORD if not word.isascii()), key=len, reverse=True)
WORD = re.compile("|".join(["[a-z]+", *_CHINESE, "[\u4e00-\u9fff]"]))


def get_concept(word: str) -> str:
    """Return the concept of `word`, which its synonyms share, or an empty string for a neutral word."""
    return _CONCEPT_BY_WORD.get(word, _CONCEPT_BY_STEM.get(_stem_word(word), _stem_word(word)))
