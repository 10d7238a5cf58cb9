import pytest

from bot.bootstrap.backends import connect_backends
from bot.settings import Settings
from graphs.models.cluster import Target
from lab import cluster
from lab.waiting import wait_until
from tests.integrations.contract import AdapterContract
from tests.lab import steps


@pytest.mark.core
class TestRealAdapters(AdapterContract):
    @pytest.fixture
    async def context(self, pods):
        async def is_budget_computed():
            return (
                await cluster.run_kubectl("get", "pdb/order-service", "-ojsonpath={.status.disruptionsAllowed}") == "2"
            )

        await wait_until(is_budget_computed, 30, "the disruption budget")
        async with connect_backends(Settings(prometheus={"url": cluster.PROMETHEUS_URL})) as context:
            yield context

    @pytest.fixture
    def target(self):
        return Target(namespace=cluster.NAMESPACE, kind="Deployment", name=cluster.SERVICE)

    @pytest.fixture
    def slow_start(self, pods):
        cluster.start_new_pods_with("unready")

    @pytest.fixture
    def fault_injector(self, pods):
        async def inject_pod_errors(target_pod):
            await steps.inject_errors(*(pod for pod in pods if pod.uid == target_pod.uid))

            async def are_all_pods_measured():
                measured_pods = await cluster.query_pod_names(
                    'rate(container_cpu_usage_seconds_total{container="app"}[2m]) > 0'
                )
                return measured_pods >= {pod.name for pod in pods}

            await wait_until(are_all_pods_measured, 90, "cAdvisor to report every pod")

        return inject_pod_errors
