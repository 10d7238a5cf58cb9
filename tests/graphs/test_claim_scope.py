"""Tests that a claim counts only measured pods and rules out only checked faults."""

import pytest

from integrations.simulated.fleet import Fleet
from tests.simulation import STUCK, add_call_chain, inject_fault, run_triage


async def list_claim_texts(fleet):
    return [claim.text for claim in (await run_triage(fleet)).verdict.evidence]


@pytest.mark.parametrize("fourth_pod", [{"scraped": False}, {"ready": False}])
async def test_error_claim_excludes_sibling_without_requests_from_measurement(fourth_pod):
    fleet = Fleet(size=4, min_available=1)
    fleet.set_behaviour(fleet.pods[3:], fleet.build_behaviour(**fourth_pod))
    inject_fault(fleet, fleet.pods[:2], STUCK)
    assert "These 2 fail 48%; 1 of the other 2, 0.2%" in await list_claim_texts(fleet)


async def test_memory_claim_excludes_sibling_without_samples(fleet):
    fleet.set_behaviour(fleet.pods[-1:], fleet.build_behaviour(scraped=False))
    inject_fault(fleet, fleet.pods[:2], fleet.build_behaviour(memory_share=0.95))
    assert any(text.startswith("9 of the other 10 use at most 40%") for text in await list_claim_texts(fleet))


@pytest.mark.parametrize(
    ("behaviour", "expected"),
    [
        ({}, "Nothing found in its dependencies shop/payments"),
        (
            {"scraped": False},
            "The pods of its dependencies shop/payments are Ready; their requests could not be judged",
        ),
        ({"rate": 0}, "shop/payments: 4 of 4 Ready; It finishes 0.0/s requests, usually 600/s"),
    ],
)
async def test_dependency_claim_reports_healthy_only_with_checked_requests(fleet, behaviour, expected):
    (payments,) = add_call_chain(fleet, "payments")
    payments.set_behaviour(payments.pods, payments.build_behaviour(**behaviour))
    inject_fault(fleet, fleet.pods[:3], STUCK)
    claims = (await run_triage(fleet)).verdict.claims
    assert [claim.text for claim in claims if "payments" in claim.text] == [expected]
