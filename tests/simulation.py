"""Runs the incident graph's read-only nodes on a simulated fleet, and injects faults."""

from graphs.incident.graph import build_graph
from graphs.incident.state import build_run_report
from graphs.models.policy import Policy
from graphs.models.run import RunRequest, Subject
from integrations.simulated.backends import connect_simulated_backends
from integrations.simulated.fleet import Behaviour

GRAPH = build_graph()
STUCK = Behaviour(error_ratio=0.48, latency=2.5, log_line="ERROR connection pool exhausted")


def build_context(fleet, policy=None):
    return connect_simulated_backends(fleet, policy or Policy())


async def run_triage(fleet, context=None, alert_firing=False, target=None):
    request = RunRequest(run_id="test", subject=Subject(target=target or fleet.target), alert_firing=alert_firing)
    return build_run_report(await GRAPH.ainvoke({"request": request}, context=context or build_context(fleet)))


def inject_fault(fleet, pods, behaviour, minutes=4):
    """Apply `behaviour` to `pods`, advance the clock by `minutes`, and return the pods' UIDs."""
    fleet.set_behaviour(pods, behaviour)
    fleet.clock.advance(minutes=minutes)
    return {pod.uid for pod in pods}


def add_call_chain(fleet, *names, size=4):
    """Add and return the services `names`: `fleet` calls the first, and each calls the next."""
    services = [fleet]
    for name in names:
        services.append(services[-1].add_dependency(fleet.add_workload(name, size)))
    return services[1:]
