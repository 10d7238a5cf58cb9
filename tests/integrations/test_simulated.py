import pytest

from integrations.simulated.fleet import Behaviour
from tests.integrations.contract import AdapterContract
from tests.simulation import build_context, inject_fault


class TestSimulatedFleet(AdapterContract):
    @pytest.fixture
    def context(self, fleet):
        return build_context(fleet)

    @pytest.fixture
    def target(self, fleet):
        return fleet.target

    @pytest.fixture
    def slow_start(self):
        """Do nothing: the virtual clock does not advance, so no replacement pod becomes Ready."""

    @pytest.fixture
    def fault_injector(self, fleet):
        async def inject_errors(pod):
            inject_fault(
                fleet,
                [candidate for candidate in fleet.pods if candidate.uid == pod.uid],
                Behaviour(error_ratio=0.8),
                minutes=1,
            )

        return inject_errors
