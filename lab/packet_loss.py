"""Injects packet loss on a node, which stays Ready."""

from pathlib import Path

from lab.cluster import NotInLab
from lab.process import run_command


async def start(node: str, probability: float) -> None:
    """Drop packets from the pods on `node` to other pods with `probability`. Probes and scrapes are unaffected."""
    await stop()
    subnet = f"10.244.{node.removeprefix('node-')}.0/24"
    match_args = ("--match", "statistic", "--mode", "random", "--probability", str(probability))
    await _run_iptables("--append", "FORWARD", "--source", subnet, *match_args, "--jump", "DROP")


async def stop() -> None:
    await _run_iptables("--flush", "FORWARD")


async def _run_iptables(*args: str) -> None:
    if not Path("/proc/self/ns/net").samefile("/run/netns/triaged-lab"):
        raise NotInLab("run this under `lab/recipe.sh run`")
    # Kubernetes has no FORWARD rules in the mangle table, so flushing it is safe.
    (await run_command(["iptables", "--wait", "--table", "mangle", *args], timeout=30)).check_returncode()
