from graphs.models.kinds import KUBERNETES
from graphs.models.policy import Policy
from graphs.ports import Context
from integrations.simulated.fleet import Fleet
from integrations.simulated.metrics import SimulatedMetrics
from integrations.simulated.platform import SimulatedPlatform
from integrations.simulated.reader import FleetReader


def connect_simulated_backends(fleet: Fleet, policy: Policy) -> Context:
    cluster = SimulatedPlatform(fleet)
    return Context({KUBERNETES: cluster}, cluster, FleetReader(fleet), SimulatedMetrics(fleet), fleet.clock, policy)
