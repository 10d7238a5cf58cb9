import gc
import os
from contextlib import AsyncExitStack

import pytest
import structlog
from hypothesis import find, settings, strategies

from graphs.masking import OWN_SECRETS
from integrations.simulated.fleet import Fleet
from integrations.simulated.metrics import SimulatedMetrics
from integrations.simulated.platform import SimulatedPlatform
lazy from integrations.kubernetes.api import KubernetesApi

gc.set_threshold(100_000)  # same threshold as the CLI
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")
# The default renderer formats every local variable of a traceback, which takes seconds.
structlog.configure(
    [
        structlog.contextvars.merge_contextvars,
        structlog.processors.format_exc_info,
        structlog.processors.KeyValueRenderer(),
    ]
)


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """Clear the developer's settings from the environment, and run the test in a temporary directory."""
    for name in [name for name in os.environ if name.startswith(("TRIAGED_", "SLACK_"))]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    OWN_SECRETS.clear()


@pytest.fixture(autouse=True)
def strict_adapters(monkeypatch):
    """Make it an error to replace a method that a simulated adapter does not have, which no code would call."""

    def set_attribute(adapter, name, value):
        if callable(value) and not name.startswith("_") and not hasattr(adapter, name):
            raise AttributeError(f"{type(adapter)} has no method {name!r}.")
        object.__setattr__(adapter, name, value)

    for adapter_type in (SimulatedPlatform, SimulatedMetrics):
        monkeypatch.setattr(adapter_type, "__setattr__", set_attribute)


@pytest.fixture
async def close_kubernetes_apis(monkeypatch):
    """Close each `KubernetesApi` that the test creates."""
    initialize = KubernetesApi.__init__

    def initialize_api_with_cleanup(api, *args):
        initialize(api, *args)
        stack.push_async_callback(api.aclose)

    monkeypatch.setattr(KubernetesApi, "__init__", initialize_api_with_cleanup)
    async with AsyncExitStack() as stack:
        yield


@pytest.fixture
def fleet():
    return Fleet()


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Run only the tests that use a database, on PostgreSQL.")


def pytest_collection_finish():
    """Freeze the imported objects, as `triaged serve` does, so that a full garbage collection does not scan them."""
    # Hypothesis registers its PRNG on first use, and would warn that it has no referrer if that referrer were frozen.
    find(strategies.none(), lambda value: True)
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    if config.getoption("--postgres"):
        items[:] = [item for item in items if "database" in item.fixturenames and not item.get_closest_marker("sqlite")]
    else:
        items[:] = [item for item in items if not item.get_closest_marker("postgres")]


@pytest.fixture(scope="session")
def postgres():
    from lab.postgres import PostgresServer

    with PostgresServer() as server:
        yield server


@pytest.fixture
def database(request):
    """Return the URL of an empty database."""
    if request.config.getoption("--postgres"):
        return request.getfixturevalue("postgres").create_database()
    return "sqlite:///triaged.db"
