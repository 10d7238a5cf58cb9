"""Empirically chosen ranking parameters. `python -m benchmarks.origins.holdout` measures the sensitivity to them."""

from typing import NamedTuple

RAMP_SECONDS = 30.0  # samples this long before the onset may be faulty, because rates are averaged over a window
RECENT_BASELINE_SECONDS = 120.0  # the period before the onset that shows preexisting failures
EVENT_DELAY_SECONDS = 300.0  # maximum delay from a deploy or a restart to its effect


class Tuning(NamedTuple):
    min_noise: float = 0.1  # the noise assumed even for a constant series, as a fraction of its level
    fan_out: float = 2.0  # a caller's symptom can be this many times its callee's and still count as inherited
    cause_weight: float = 1.0  # relative to a symptom of the same strength
    path_weight: float = 2.0  # the bonus for explaining all symptoms of the alerting service
