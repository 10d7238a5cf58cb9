"""The timing of a metric's samples, and the query windows that follow from it."""

import math
from collections.abc import Sequence

from graphs.models.base import Model

MIN_RECENT_SECONDS = 120
WINDOW_STEP_SECONDS = 60


def round_up_window(seconds: float) -> int:
    return math.ceil(seconds / WINDOW_STEP_SECONDS) * WINDOW_STEP_SECONDS


class Sampling(Model):
    """Sample timing in seconds. The defaults mean "not measured", as in a recording without this field."""

    interval: int = 0  # between two scrapes
    delay: float = 0  # upper bound on the time from a sample's timestamp to its ingestion
    # How far before its nominal start a window reads. VictoriaMetrics evaluates in the past (-search.latencyOffset),
    # and its `increase` also uses the last sample before the window.
    lookbehind: int = 0

    @property
    def complete_seconds(self) -> float:
        """Return the shortest window that holds two samples of every series, whatever its scrape phase."""
        return 2 * self.interval + self.delay

    @property
    def recent_seconds(self) -> int:
        """Return the window, in seconds, of a current rate. The window holds two samples even if one scrape fails."""
        return max(MIN_RECENT_SECONDS, round_up_window(self.complete_seconds + self.interval))

    def adapt_windows(self, windows: Sequence[int]) -> list[int]:
        """Return `windows` plus intermediate windows up to `recent_seconds`, minus those too short for two samples."""
        max_seconds = max(windows)
        steps = range(MIN_RECENT_SECONDS + WINDOW_STEP_SECONDS, self.recent_seconds + 1, WINDOW_STEP_SECONDS)
        added = (seconds for seconds in steps if min(windows) < seconds < max_seconds)
        return sorted(seconds for seconds in {*windows, *added} if seconds > self.interval or seconds == max_seconds)
