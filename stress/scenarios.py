"""The incident scenarios of the stress suites, and their expected outcomes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StressScenario:
    name: str
    simulation: str
    button: str | None  # the button that the approver clicks
    decision: str
    expected_outcome: str  # in the card's headline, and in a reply
    evicts: bool = False  # evicts every unhealthy pod
    edit_count: int = 0
    revert_delay_seconds: float | None = None  # from the edit until another field manager reverts it


RESTART = StressScenario("restart", "stuck-pods", "Restart 3 pods", "approved", "fixed", evicts=True)
# The revert precedes the response to the edit, so after a crash the object looks as if it had never been edited.
REVERT = StressScenario(
    "revert", "bad-deploy", "Roll back", "approved", "was undone", edit_count=1, revert_delay_seconds=0
)
STRESS_SCENARIOS = (
    RESTART,
    StressScenario("deny", "stuck-pods", "Deny", "denied", "restart denied"),
    StressScenario("expire", "stuck-pods", None, "expired", "nobody approved"),
    StressScenario("rollback", "bad-deploy", "Roll back", "approved", "fixed", edit_count=1),
    StressScenario("scale", "traffic-surge", "Scale", "approved", "fixed", edit_count=1),
    StressScenario("cordon", "bad-node", "Cordon", "approved", "fixed", evicts=True, edit_count=1),
    REVERT,
    StressScenario(
        "late revert", "traffic-surge", "Scale", "approved", "was undone", edit_count=1, revert_delay_seconds=60
    ),
)
