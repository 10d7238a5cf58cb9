from collections import Counter
from functools import wraps

import pytest

from graphs.incident.graph import build_graph
from graphs.models.run import RunRequest, Subject
from integrations.simulated.fleet import Fleet
from tests.simulation import STUCK, build_context, inject_fault


@pytest.mark.parametrize("size", [200, 201, 450])
async def test_fan_out_in_large_fleet_checks_every_pod_once(size):
    fleet, check_counts = Fleet(size=size, min_available=size - 2), Counter()
    faulty_uids = inject_fault(fleet, [fleet.pods[0], fleet.pods[-1]], STUCK)

    def wrap_with_counter(name, step):
        @wraps(step)
        async def check_host(state, runtime):
            check_counts[state.host.pod.uid] += 1
            return await step(state, runtime)

        return check_host if name == "check_host" else step

    request = RunRequest(run_id="test", subject=Subject(target=fleet.target))
    state = await build_graph(wrap_node=wrap_with_counter).ainvoke({"request": request}, context=build_context(fleet))

    assert check_counts == {pod.uid: 1 for pod in fleet.pods}
    assert {pod.uid for pod in state["plan"].pods} == faulty_uids
