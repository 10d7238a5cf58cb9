"""Finds the patterns that occur in the JSON, logfmt or plain text logs of the suspects and not of their siblings."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import eq
from typing import NamedTuple

from pydantic_core import from_json

from graphs.formatting import truncate_text
from graphs.masking import mask_secrets
from graphs.models.cluster import Log

MAX_PATTERN_COUNT = 5
MAX_TEXT_LENGTH = 240
MIN_FREQUENCY_RATIO = 5

MAX_LINE_LENGTH = 400
MAX_SCAN_LENGTH = 4000
LEVEL_KEYS = ("level", "severity", "lvl", "levelname", "log.level", "@l")
MESSAGE_KEYS = ("msg", "message", "event", "@m", "@mt")
ERROR_KEYS = ("error", "err", "exception", "error.message", "exc_info", "stack_trace", "@x")
STATUS_KEYS = ("status", "status_code", "statusCode", "http.status_code", "response_code")
NUMBERED_LEVELS = {"10": "TRACE", "20": "DEBUG", "30": "INFO", "40": "WARN", "50": "ERROR", "60": "FATAL"}  # pino
EMPTY_ERROR_VALUES = ("", "null", "nil", "<nil>", "None")

_QUOTED = r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"?'
_LOGFMT_FIELD = re.compile(rf"(?:^| )([\w.@]++)=(?:{_QUOTED}|(\S*))")
_JSON_FIELD = re.compile(rf'"([\w.@]++)": ?(?:{_QUOTED}|([^\s,{{}}]*))')
_FRAME = re.compile(
    r'\s+(?:at \S|File "|from \S+:\d|\.\.\. \d+ |\S+\.go:\d)|Traceback \(most recent|goroutine \d+ \[|stack backtrace:'
    r"|During handling of the above|The above exception was|\[signal SIG"
)
_INSIDE_TRACE = re.compile(r"\s|created by |[^\s(]+\(.*\)$|exit status \d|Node\.js v|}$")

WILDCARD = "<*>"
MIN_SIMILARITY = 0.6  # the fraction of words that two lines of a cluster have in common
MIN_DISTINCT_WORDS = 4  # fewer variants at one index may be distinct messages: "payments is down", "cache is down"
MAX_COMPARED_CLUSTERS = 12  # per line length; without a limit, clustering is quadratic

_DIGIT = re.compile(r"\d")
_ERROR_STATUS = re.compile(r"[45]\d\d")
_STATUS_FIELD = re.compile(r"(?i)(?:status|code)\W{1,3}[45]\d\d\W?$")
_BEFORE_STATUS = re.compile(r"(?i)/|http|(?:status|code|returned|answered)\W?$")
_FIELD_NAME = re.compile(r"[A-Za-z_.]+=")
_VALUE = re.compile(r"(?<![\w.:+-])[\w.:+-]*?\d[\w.:+-]*")
_CALENDAR = re.compile(r"\W?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun),?")
_KLOG_LEVEL = re.compile(r"([EF])\d{4}")
_ERROR_TERMS = re.compile(
    r"(?:error|exception|fail(?:ed|ure|ing|s)?|timeout|panic(?:ked)?|fatal)(?![\w=/-]|\"?: ?(?:null|false|\"\"))"
    r"|\b(?:err|crit|critical|severe|emerg|timed out|refused|denied|unavailable|unreachable|unable to|cannot|could not"
    r"|out of memory|oom|killed|deadlock|exhausted|exceeded|segmentation fault|no space left|reset by peer"
    r"|econn\w+|5\d\d)\b(?!=)|\b(?:err|error|level)=(?:error|fatal|\"[^\"])"
)


class LogPattern(NamedTuple):
    template: str
    example: str
    count: int  # type: ignore[assignment]  # hides tuple.count
    pods: tuple[str, ...]
    previous: bool  # the example is from a terminated container


@dataclass
class _TemplateStats:
    count: int = 0
    pods: set[str] = field(default_factory=set)
    example: str = ""
    previous: bool = False
    is_final_line: bool = False


def find_distinctive_patterns(suspect_logs: Sequence[Log], sibling_logs: Sequence[Log]) -> list[LogPattern]:
    """Return the patterns specific to `suspect_logs`: errors first, then by frequency. If `sibling_logs` has no lines,
    return only errors and the final lines of terminated containers."""
    ordered = sorted(suspect_logs, key=lambda log: (log.previous, log.pod, log.container))
    parsed_logs = [(log, list(_iter_messages(log.text))) for log in ordered]
    suspect_lines = [line for _, lines in parsed_logs for line in lines]
    sibling_lines = [line for log in sibling_logs for line in _iter_messages(log.text)]
    template_by_line = _build_templates({*suspect_lines, *sibling_lines})
    sibling_counts = Counter(template_by_line[line] for line in sibling_lines)
    sibling_pod_count = len({log.pod for log in sibling_logs})

    def is_distinctive(template: LogTemplate, stats: _TemplateStats) -> bool:
        if not sibling_lines:
            return template.is_error or stats.is_final_line
        # Either ratio alone is biased when the logs differ in length.
        min_count = MIN_FREQUENCY_RATIO * sibling_counts[template]
        is_frequent_per_pod = stats.count / len(stats.pods) >= min_count / sibling_pod_count
        return is_frequent_per_pod and stats.count / len(suspect_lines) >= min_count / len(sibling_lines)

    candidates = [item for item in _count_templates(parsed_logs, template_by_line).items() if is_distinctive(*item)]
    candidates.sort(key=lambda item: (not item[0].is_error, not item[1].is_final_line, -item[1].count, item[0].words))
    return [
        LogPattern(
            _sanitize_text(" ".join(words)),
            _sanitize_text(stats.example),
            stats.count,
            tuple(sorted(stats.pods)),
            stats.previous,
        )
        for (words, _), stats in candidates[:MAX_PATTERN_COUNT]
    ]


def _count_templates(
    parsed_logs: Sequence[tuple[Log, list[str]]], template_by_line: dict[str, LogTemplate]
) -> dict[LogTemplate, _TemplateStats]:
    stats_by_template: defaultdict[LogTemplate, _TemplateStats] = defaultdict(_TemplateStats)
    for log, lines in parsed_logs:
        for line in lines:
            stats = stats_by_template[template_by_line[line]]
            stats.count += 1
            stats.pods.add(log.pod)
            stats.example, stats.previous = line, log.previous
        if log.previous and lines:
            stats_by_template[template_by_line[lines[-1]]].is_final_line = True
    return stats_by_template


def _sanitize_text(text: str) -> str:
    # Decoding JSON escapes can expose a secret or a control character that the first masking pass missed.
    return truncate_text(mask_secrets(text), MAX_TEXT_LENGTH)


def _iter_messages(text: str) -> Iterator[str]:
    """Yield the message of each line of `text`. Stack frames are skipped, as they would outnumber all other lines."""
    in_trace = False
    for line in text.split("\n"):
        prefix = line[:MAX_LINE_LENGTH].rstrip()
        if not prefix:
            continue
        in_trace = bool(_FRAME.match(prefix) or (in_trace and _INSIDE_TRACE.match(prefix)))
        if not in_trace and (message := _parse_message(line)[:MAX_LINE_LENGTH].strip()):
            yield message


def _parse_message(line: str) -> str:
    if line.startswith("{"):
        fields = _parse_json_fields(line)
        pairs = (f"{key}={_format_value(value)}" for key, value in fields.items())
        return _format_message(fields) or " ".join(pairs) or line
    # The line must start with a field: parsing plain text that only ends with fields would drop the text.
    if ("msg=" in line or "message=" in line) and _LOGFMT_FIELD.match(line):
        return _format_message(_scan_fields(_LOGFMT_FIELD, line)) or line
    return line


def _parse_json_fields(line: str) -> Mapping[str, object]:
    try:
        fields: dict[str, object] = from_json(line.encode(), allow_inf_nan=False)
    except ValueError:
        return _scan_fields(_JSON_FIELD, line)  # masking a value or cutting a line breaks its JSON
    return fields


def _scan_fields(pattern: re.Pattern[str], line: str) -> dict[str, str]:
    return {key: quoted.replace('\\"', '"') or bare for key, quoted, bare in pattern.findall(line, 0, MAX_SCAN_LENGTH)}


def _format_message(fields: Mapping[str, object]) -> str | None:
    message = _get_first_field(fields, MESSAGE_KEYS)
    if not message:
        return None
    if level := _get_first_field(fields, LEVEL_KEYS):
        message = f"{NUMBERED_LEVELS.get(level, level.upper())} {message}"
    if status := _get_first_field(fields, STATUS_KEYS):
        message = f"{message} status={status}"
    error = _get_first_field(fields, ERROR_KEYS)
    return message if error in EMPTY_ERROR_VALUES or error in message else f"{message}: {error}"


def _get_first_field(fields: Mapping[str, object], keys: tuple[str, ...]) -> str:
    for key in keys:
        if value := fields.get(key):
            return _format_value(value)
    return ""


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        value = value.get("message")
    if not isinstance(value, str | int | float):
        return ""
    text = str(value).strip()
    if "\n" not in text:
        return text
    first_line, last_line = text.partition("\n")[0], text.rpartition("\n")[2]
    if first_line.startswith("Traceback"):  # a Python traceback ends with the exception
        return last_line
    return f"{first_line}: {last_line}" if "\nTraceback" in text else first_line


class LogTemplate(NamedTuple):
    words: tuple[str, ...]
    is_error: bool


def _build_templates(lines: Iterable[str]) -> dict[str, LogTemplate]:
    """Return the template of each of `lines`. Numbers become wildcards first, which reduces the comparisons."""
    word_cache = _WordCache()
    shapes = {line: _compute_shape(line, word_cache) for line in lines}
    template_by_shape: dict[tuple[str, ...], LogTemplate] = {}
    for is_error, cluster in _cluster_shapes(sorted(set(shapes.values()))):
        variable_flags = [len(set(column)) >= MIN_DISTINCT_WORDS for column in zip(*cluster, strict=True)]
        for shape in cluster:
            words = (
                WILDCARD if is_variable and not _has_error_term(word) else word
                for word, is_variable in zip(shape, variable_flags, strict=True)
            )
            template_by_shape[shape] = LogTemplate(tuple(words), is_error)
    return {line: template_by_shape[shape] for line, shape in shapes.items()}


class _WordCache(dict[str, str]):
    def __missing__(self, word: str) -> str:
        self[word] = normalized = _normalize_word(word)
        return normalized


def _normalize_word(word: str) -> str:
    if not _DIGIT.search(word):
        return WILDCARD if _CALENDAR.fullmatch(word) else word
    if word[0].isdigit():
        return WILDCARD
    if "/" in word:
        return _VALUE.sub(WILDCARD, word.partition("?")[0])
    if name := _FIELD_NAME.match(word):
        return word if _STATUS_FIELD.search(word) else name[0] + WILDCARD
    if level := _KLOG_LEVEL.fullmatch(word):
        return "ERROR" if level[1] == "E" else "FATAL"
    return word if word.endswith(("Error:", "Exception:")) else WILDCARD


def _compute_shape(line: str, word_cache: _WordCache) -> tuple[str, ...]:
    words = line.split()
    shape = list(map(word_cache.__getitem__, words))
    # An HTTP status is the only number that changes the meaning of a line.
    for index, word in enumerate(words):
        if len(word) == 3 and index and _ERROR_STATUS.match(word) and _BEFORE_STATUS.search(words[index - 1]):
            if words[index + 1 : index + 2] != ["ms"]:
                shape[index] = word
            break
    return tuple(shape)


def _has_error_term(text: str) -> bool:
    return bool(_ERROR_TERMS.search(text.lower()))


def _cluster_shapes(shapes: Iterable[tuple[str, ...]]) -> list[tuple[bool, list[tuple[str, ...]]]]:
    clusters_by_key: defaultdict[tuple[bool, int], list[list[tuple[str, ...]]]] = defaultdict(list)
    for shape in shapes:
        clusters = clusters_by_key[_has_error_term(" ".join(shape)), len(shape)]
        wildcard_count = shape.count(WILDCARD)
        min_matches = wildcard_count + MIN_SIMILARITY * (len(shape) - wildcard_count)
        # The shapes are sorted, so the most similar ones are in the latest clusters.
        for cluster in reversed(clusters[-MAX_COMPARED_CLUSTERS:]):
            if sum(map(eq, shape, cluster[0], strict=False)) >= min_matches:
                cluster.append(shape)
                break
        else:
            clusters.append([shape])
    return [(is_error, cluster) for (is_error, _), clusters in clusters_by_key.items() for cluster in clusters]
