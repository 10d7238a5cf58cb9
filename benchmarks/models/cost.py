"""Measure the savings from typed evidence and two model tiers on the scenarios: python -m benchmarks.models.cost"""

import asyncio
import sys
from collections import Counter

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.models import SMALL_MODEL
from graphs.explanation.graph import ExplanationContext, build_explanation_graph
from graphs.models.explanation import Statements
from integrations.llm.client import build_messages
from integrations.simulated.fleet import Fleet
from integrations.simulated.scenarios import SCENARIOS
from tests.support.scenario_runs import ScenarioRun, run_scenario
from tests.support.scripted_model import ScriptedModel

MAX_COST_RATIO = 0.25
REPLY_TOKENS = 120  # three statements, from either tier
# Dollars per million input and output tokens, for the cheap tier and the strong tier.
PRICES = [((0.15, 0.6), (2.5, 10)), ((1, 5), (5, 25))]
TOKENIZER = Tokenizer.from_file(hf_hub_download(SMALL_MODEL, "tokenizer.json")).compile()


def count_tokens(text: str) -> int:
    return len(TOKENIZER.encode(text).ids)


def serialize_raw_data(run: ScenarioRun) -> str:
    """Return the adapter output of `run` as compact JSON, without nulls or defaults."""
    return run.recording.model_dump_json(include={"workload", "observations", "logs"}, exclude_defaults=True)


def build_unexplained_fleet() -> Fleet:
    """Return a fleet whose pods all fail without a detectable cause.

    This fleet exercises the strong model tier, which no shared scenario uses.
    """
    fleet = Fleet()
    fleet.set_behaviour(fleet.pods, fleet.build_behaviour(error_ratio=0.3))
    fleet.clock.advance(minutes=4)
    return fleet


async def record_model_calls(run: ScenarioRun) -> list[tuple[str, int, int]]:
    """Return (tier, evidence tokens, prompt tokens) for each model call that explains `run`."""
    model = ScriptedModel()
    await build_explanation_graph().ainvoke(run.explanation_input, context=ExplanationContext(model))
    return [
        (
            tier,
            count_tokens(prompt.data),
            sum(count_tokens(message.text) for message in build_messages(prompt, Statements)),
        )
        for tier, prompt, _ in model.calls
    ]


def compute_cost_ratio(
    calls: list[tuple[str, int, int]], cheap: tuple[float, float], strong: tuple[float, float]
) -> float:
    def compute_cost(prices: dict[str, tuple[float, float]]) -> float:
        return sum(prices[tier][0] * prompt + prices[tier][1] * REPLY_TOKENS for tier, _, prompt in calls)

    return compute_cost({"cheap": cheap, "strong": strong}) / compute_cost({"cheap": strong, "strong": strong})


async def main() -> None:
    calls, total, ratios = [], Counter[str](), {}
    print(f"{'':18}{'raw':>8}{'typed':>8}{'share':>8}")
    for name, scenario in SCENARIOS.items():
        if (run := await run_scenario(scenario.build_fleet())).verdict.severe:
            calls += (scenario_calls := await record_model_calls(run))
            raw_tokens, typed_tokens = count_tokens(serialize_raw_data(run)), scenario_calls[0][1]
            total.update(raw=raw_tokens, typed=typed_tokens, prompt=scenario_calls[0][2])
            ratios[name] = typed_tokens / raw_tokens
            print(f"{name:18}{raw_tokens:8}{typed_tokens:8}{ratios[name]:8.1%}")
    typed_ratio = total["typed"] / total["raw"]
    print(
        f"\n{len(ratios)} severe of {len(SCENARIOS)} scenarios: "
        f"{total['typed']:,} of {total['raw']:,}, {typed_ratio:.1%}"
    )
    print(f"At worst {max(ratios.values()):.1%}. With the instructions, {total['prompt'] / total['raw']:.1%}")
    print(f"Calls: {dict(Counter(tier for tier, _, _ in calls))}")

    unexplained_calls, costs = await record_model_calls(await run_scenario(build_unexplained_fleet())), []
    for cheap, strong in PRICES:
        costs.append(compute_cost_ratio(calls, cheap, strong))
        mixed = ", ".join(
            f"{compute_cost_ratio(calls + unexplained_calls * n, cheap, strong):.1%} with {n}" for n in (1, 3, 8)
        )
        print(f"At ${cheap} and ${strong}, tiers cost {costs[-1]:.1%}; {mixed} unexplained incidents added")
    if max(typed_ratio, *costs) > MAX_COST_RATIO:
        sys.exit("A share is over 25%.")


if __name__ == "__main__":
    asyncio.run(main())
