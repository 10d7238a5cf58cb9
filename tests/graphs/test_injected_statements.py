import pytest

from tests.support.verifier_trials import run_trials


@pytest.mark.parametrize("seed", range(12))
async def test_verifier_drops_injected_values_and_keeps_true_statements(seed):
    results = await run_trials(seed)

    assert {(trial.kind, trial.is_true) for trial in results} > {("number", False), ("unit", False), ("name", False)}
    assert [trial for trial in results if trial.is_kept != trial.is_true] == []
