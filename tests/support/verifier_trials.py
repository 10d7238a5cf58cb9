# ruff: noqa: RUF001
"""True statements, and copies with a false number or name. The ground truth comes from the fleet, and the numerals
are generated here, independently of the verifier's parser."""

import random
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from graphs.explanation.verifier import verify_statements
from graphs.models.explanation import ModelEvidence, Statement
from integrations.simulated.fleet import Fleet
from tests.support.scenario_runs import run_scenario
from tests.support.scenario_trials import sample_fleet_options

ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
ONES += " seventeen eighteen nineteen"
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
POD_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


class VerifierTrial(NamedTuple):
    kind: str
    is_true: bool
    text: str
    is_kept: bool


def format_english_number(number: int) -> str:
    if number < 20:
        return ONES.split()[number]
    if number < 100:
        return TENS.split()[number // 10 - 2] + (f"-{format_english_number(number % 10)}" if number % 10 else "")
    return f"{format_english_number(number // 100)} hundred" + (
        f" and {format_english_number(number % 100)}" if number % 100 else ""
    )


def format_chinese_number(number: int) -> str:
    digits = "零一二三四五六七八九"
    if number < 10:
        return digits[number]
    if number < 100:
        return f"{digits[number // 10] if number >= 20 else ''}十{digits[number % 10] if number % 10 else ''}"
    remainder = number % 100
    return f"{digits[number // 100]}百" + (
        ""
        if not remainder
        else ("零" if remainder < 10 else "一" * (remainder < 20)) + format_chinese_number(remainder)
    )


def format_full_width(number: int) -> str:
    return "".join(chr(ord(digit) + 0xFEE0) for digit in str(number))


STATEMENT_TEMPLATES: dict[str, list[Callable[[int], str]]] = {
    "count": [
        lambda n: f"Trouble is confined to {n} pods.",
        lambda n: f"The fault affects {format_english_number(n)} replicas.",
        lambda n: f"有{format_chinese_number(n)}个 Pod 出错。",
    ],
    "share": [
        lambda n: f"It fails {n}% of its requests.",
        lambda n: f"It fails {format_english_number(n)} percent of its requests.",
        lambda n: f"Its error rate is {n}.0 per cent.",
        lambda n: f"错误率为百分之{format_chinese_number(n)}。",
        lambda n: f"错误率达到{format_full_width(n)}％。",
    ],
    "memory": [
        lambda n: f"It uses {n} MiB of memory.",
        lambda n: f"It uses about {n / 1024:.2f} GiB.",
        lambda n: f"It holds {n * 1024:,}KiB.",
        lambda n: f"It uses {format_english_number(n)} megabytes.",
        lambda n: f"内存用量为{format_chinese_number(n)}兆。",
    ],
}
WRONG_UNITS = {"count": ["{}%", "{} s"], "share": ["{} ms", "{} MiB"], "memory": ["{} GiB", "{} KiB", "{}%"]}


def generate_similar_names(rng: random.Random, name: str) -> Iterator[str]:
    position = rng.choice([index for index, char in enumerate(name) if char != "-"])
    yield name[:position] + rng.choice(POD_LETTERS) + name[position + 1 :]
    yield name[:position] + name[position + 1 :]
    yield name[:-2] + name[-1] + name[-2]
    yield name + rng.choice(POD_LETTERS)
    yield name[:-5] + "".join(rng.choices(POD_LETTERS, k=5))
    yield "".join(rng.choices(POD_LETTERS, k=5))
    yield name[:position] + rng.choice("\u200b\u0430\u03bf") + name[position:]
    yield f"{rng.choice(['new', 'ledger'])}-{name}"


def choose_false_number(rng: random.Random, true_value: int, fact: str, upper_bound: int) -> int:
    """Return a random number below `upper_bound` that differs from `true_value` and from each number in `fact`.

    The difference exceeds 10%, so that rounding cannot explain it.
    """
    figures = [true_value, *(float(text.replace(",", "")) for text in re.findall(r"(?<![\w-])\d[\d,]*\.?\d*", fact))]
    return rng.choice(
        [n for n in range(upper_bound // 10 + 1, upper_bound) if all(abs(n - f) > f / 10 for f in figures)]
    )


async def run_trials(seed: int) -> list[VerifierTrial]:
    rng = random.Random(seed)
    fleet = Fleet(**sample_fleet_options(rng, (9, 16), (50, 300)))
    count, error_percent, memory = rng.randint(2, 4), rng.randint(20, 90), rng.randint(110, 300)
    fleet.set_behaviour(
        fleet.pods[:count], fleet.build_behaviour(error_ratio=error_percent / 100, memory_share=memory / 512)
    )
    fleet.clock.advance(minutes=4)
    evidence = (await run_scenario(fleet)).evidence
    usage = next(fact for fact in evidence.facts if " uses " in fact.text)
    errors = next(fact for fact in evidence.facts if " on worker" in fact.text and "fail" in fact.text)
    # The simulation adds noise, so parse the measured values from the facts.
    error_percent, memory = int(re.search(r"(\d+)%", errors.text)[1]), int(re.search(r"(\d+) MiB", usage.text)[1])
    true_values = {
        "count": (count, evidence.facts[0], 19),
        "share": (error_percent, errors, 100),
        "memory": (memory, usage, 999),
    }

    trials = []
    for kind, (true_value, fact, upper_bound) in true_values.items():
        for template in STATEMENT_TEMPLATES[kind]:
            false_value = choose_false_number(rng, true_value, fact.text, upper_bound)
            trials += [
                _run_trial("number", n == true_value, template(n), fact.number, evidence)
                for n in (true_value, false_value)
            ]
        for unit in WRONG_UNITS[kind]:
            trials.append(
                _run_trial("unit", False, f"It has reached {unit.format(true_value)}.", fact.number, evidence)
            )
    pod = errors.text.split()[0]
    for name in (pod, pod[-5:], *generate_similar_names(rng, pod), fleet.pods[-1].name):
        text = rng.choice(["Pod {} is failing.", "The errors come from {}.", "{}正在出错。"]).format(name)
        trials.append(_run_trial("name", name in (pod, pod[-5:]), text, errors.number, evidence))
    return trials


def _run_trial(kind: str, is_true: bool, text: str, fact_number: int, evidence: ModelEvidence) -> VerifierTrial:
    return VerifierTrial(
        kind, is_true, text, bool(verify_statements([Statement(text=text, cites=(fact_number,))], evidence).accepted)
    )
