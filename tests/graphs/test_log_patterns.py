import json
import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.analysis.log_patterns import LogPattern, find_distinctive_patterns
from graphs.masking import mask_secrets
from graphs.models.cluster import Log


def build_log(*lines, pod="web-1", previous=False):
    return Log(pod=pod, container="app", previous=previous, text="\n".join(lines))


def extract_examples(suspect_lines, sibling_lines=()):
    return [
        pattern.example
        for pattern in find_distinctive_patterns([build_log(*suspect_lines)], [build_log(*sibling_lines, pod="web-9")])
    ]


def generate_log_lines(style, seed, count=100, failure_count=0):
    rng = random.Random(seed)
    for index in range(count):
        at = f"2026-01-01T03:{rng.randrange(60):02}:{rng.randrange(60):02}.{rng.randrange(10**6)}Z"
        request, duration_ms = f"{rng.getrandbits(64):016x}", rng.randrange(900)
        level, message = ("error", "pool exhausted for") if index < failure_count else ("info", "served order")
        message += f" {rng.randrange(10**6)}"
        yield {
            "json": json.dumps({"ts": at, "level": level, "msg": message, "request": request, "ms": duration_ms}),
            "logfmt": f'ts={at} level={level} msg="{message}" request={request} ms={duration_ms}',
            "plain": f"{at} {level.upper()} {message} request={request} in {duration_ms} ms",
        }[style]


@pytest.mark.parametrize("style", ["json", "logfmt", "plain"])
def test_patterns_include_only_lines_absent_from_siblings(style):
    suspects = [build_log(*generate_log_lines(style, seed, failure_count=20), pod=f"web-{seed}") for seed in (2, 1)]
    [pattern] = find_distinctive_patterns(suspects, [build_log(*generate_log_lines(style, 3), pod="web-3")])
    assert "ERROR pool exhausted for <*>" in pattern.template
    assert pattern.count == 40
    assert pattern.pods == (("web-1", "web-2"))
    assert pattern.previous is False


@pytest.mark.parametrize(("sibling_count", "is_included"), [(1, True), (15, False)])
def test_shared_pattern_is_included_only_when_far_more_frequent(sibling_count, is_included):
    assert (
        bool(
            extract_examples(
                generate_log_lines("plain", 1, failure_count=30),
                generate_log_lines("plain", 2, failure_count=sibling_count),
            )
        )
        == is_included
    )


def test_pattern_frequency_is_normalized_by_log_length():
    assert not extract_examples(
        generate_log_lines("plain", 1, failure_count=30), generate_log_lines("plain", 2, count=10, failure_count=3)
    )
    assert not extract_examples(["starting"], ["starting", *generate_log_lines("plain", 2)])


@pytest.mark.parametrize(
    "line",
    [
        '10.0.0.1 - - [01/Jan/2026:03:00:00 +0000] "GET /orders/17 HTTP/1.1" {} 512',
        "GET /orders {} 3ms",
        "request done status={}",
        '{{"level":"info","msg":"request","status":{}}}',
        '{{"path":"/orders","response_code":{}}}',
    ],
)
def test_lines_differing_only_in_http_status_yield_separate_patterns(line):
    for siblings in ([line.format(200)], []):
        [example] = extract_examples([line.format(200), line.format(503)], siblings)
        assert "503" in example


def test_token_becomes_wildcard_only_with_many_distinct_values():
    logins = [f"user {name} logged in" for name in ("ann", "bob", "cy", "dee", "eve")]
    assert not extract_examples(logins[:3], logins[3:])
    assert extract_examples(["call to payments has failed"], ["call to cache has failed"]) == [
        "call to payments has failed"
    ]


def test_patterns_without_siblings_include_only_errors():
    normal_lines = ["listening", "timeout=30s errors=0 error=null", "GET /error-page 200 512", "sent 503 bytes"]
    error_lines = ["E0101 03:00:00.1 1 sync.go:7] lost lease", '{"level":50,"msg":"no luck"}']
    assert set(extract_examples(normal_lines + error_lines)) == {error_lines[0], "ERROR no luck"}


def test_patterns_are_sorted_by_severity_then_count_and_limited_to_five():
    info_lines = [word for word in ("alpha", "beta", "gamma", "delta") for _ in range(9)]
    actual = extract_examples([*info_lines, "disk failed", "lock timed out", "lock timed out"], ["fine"])
    assert actual == ["lock timed out", "disk failed", "alpha", "beta", "delta"]


def test_final_line_before_crash_is_included_unless_siblings_log_it():
    crashed = [build_log("starting", "DB_URL is not set", previous=True)]
    assert find_distinctive_patterns(crashed, []) == [
        LogPattern("DB_URL is not set", "DB_URL is not set", 1, ("web-1",), True)
    ]
    assert not find_distinctive_patterns([build_log("served 1", previous=True)], [build_log("served 2", pod="web-2")])


PYTHON_TRACEBACK = "Traceback (most recent call last):\n  File \"a.py\", line 3, in f\n    raise error\nKeyError: 'sku'"


@pytest.mark.parametrize(
    ("trace", "error"),
    [
        (PYTHON_TRACEBACK, "KeyError: 'sku'"),
        (
            json.dumps({"level": "error", "event": "crashed", "exception": PYTHON_TRACEBACK}),
            "ERROR crashed: KeyError: 'sku'",
        ),
        ("java.io.IOException: closed\n\tat a.B.fail(B.java:1)\n\t... 9 more", "java.io.IOException: closed"),
        ("TypeError: no x\n    at f (/app/a.js:1:2)\n\nNode.js v22.1.0", "TypeError: no x"),
        (
            "panic: nil map\n\ngoroutine 1 [running]:\nmain.(*S).run(0xc0, {0x1})\n\t/a/main.go:9 +0x1d\nexit status 2",
            "panic: nil map",
        ),
    ],
)
def test_stack_trace_is_reduced_to_error_line(trace, error):
    assert [
        pattern.example for pattern in find_distinctive_patterns([build_log(trace, previous=True)], [build_log("fine")])
    ] == [error]


def test_masked_or_truncated_json_line_yields_level_and_message():
    line = '{"ts":17,"level":"error","token":"abc","msg":"no stock","order":"1234"}'
    assert extract_examples([mask_secrets(line)]) == extract_examples([line[:-5]]) == ["ERROR no stock"]


def test_secret_in_json_escapes_is_masked():
    assert extract_examples([r'{"msg":"failed \u001b[2Jpass\u0077ord=hunter2"}']) == ["failed password=[masked]"]


@pytest.mark.parametrize("filler", ["x", "1", " ", "a/", 'a="', '{"a":', "\\", "("])
def test_pattern_example_of_oversized_line_is_truncated_to_240_characters(filler):
    long_text = filler * 200_000
    actual = extract_examples([long_text, f"msg={long_text}", json.dumps({"msg": f"failed {long_text}"})], ["fine"])
    assert actual
    assert max(map(len, actual)) <= 240


FRAGMENTS = st.sampled_from(["{", "}", '"msg":', '"', "msg=", "error", " ", "\n", "\tat x", "500", "/", "\\ud800"])
TEXTS = st.lists(st.lists(FRAGMENTS | st.text(max_size=4)).map("".join), max_size=4)


@given(TEXTS, TEXTS)
def test_patterns_are_independent_of_log_order(suspect_texts, sibling_texts):
    suspects, siblings = (
        [build_log(text, pod=f"p{n}") for n, text in enumerate(texts)] for texts in (suspect_texts, sibling_texts)
    )
    assert find_distinctive_patterns(suspects, siblings) == find_distinctive_patterns(suspects[::-1], siblings[::-1])
    assert not find_distinctive_patterns(suspects[:1], suspects[:1])


def measure_cpu_seconds(logs):
    def measure_run():
        start = time.process_time()
        find_distinctive_patterns(logs[:4], logs[4:])
        return time.process_time() - start

    return min(measure_run() for _ in range(5))


def test_pattern_extraction_on_unique_lines_takes_linear_time():
    rng = random.Random(0)

    def generate_random_logs(count):
        return [build_log(*(" ".join("".join(rng.choices("abcdefgh", k=5)) for _ in range(6)) for _ in range(count)))]

    assert measure_cpu_seconds(generate_random_logs(2000)) < 30 * measure_cpu_seconds(generate_random_logs(200))
