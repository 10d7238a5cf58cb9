"""Fault analyzers: each is a pure function from a `Case` to a `Finding` or None.

Weights range from 1 (the suspects share no attribute) to 7 (one attribute distinguishes exactly the suspects). A
finding of a shared attribute outweighs the sum of all findings that propose a restart.
"""

from graphs.causes.analyzer import load_analyzer

FILES = (  # one analyzer per file; among findings with equal weight and remedy, the first provides the headline
    "job_failed",
    "just_began",
    "failing_canary",
    "quorum",
    "bad_revision",
    "bad_node",
    "dependency_down",
    "overloaded",
    "memory_limit",
    "deadlock",
    "bad_config",
    "cannot_start",
    "warming_up",
    "uneven_load",
    "service_wide",
    "memory_growth",
    "cpu_limit",
    "stuck_pods",
    "only_pod",
    "node_alert",
)

CAUSES = [load_analyzer(f"{__name__}.{file}") for file in FILES]
