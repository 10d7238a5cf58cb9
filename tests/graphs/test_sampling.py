"""Tests of the query windows derived from the scrape interval and the ingestion delay."""

from hypothesis import given
from hypothesis import strategies as st

from graphs.collectors.initial import WINDOWS
from graphs.models.sampling import Sampling

SAMPLINGS = st.builds(Sampling, interval=st.integers(1, 150), delay=st.integers(0, 120))


@given(SAMPLINGS, st.integers(0, 149))
def test_recent_window_contains_two_samples_after_failed_scrape(sampling, phase):
    newest_age = sampling.delay + phase % sampling.interval
    ages = [newest_age + number * sampling.interval for number in range(1, 10)]
    assert sum(age < sampling.recent_seconds for age in ages) >= 2
    assert sampling.recent_seconds in sampling.adapt_windows(WINDOWS)


@given(SAMPLINGS, st.lists(st.integers(1, 900), min_size=1))
def test_adapt_windows_preserves_maximum_window(sampling, windows):
    assert sampling.adapt_windows(windows)[-1] == max(windows)


def test_default_sampling_leaves_windows_unchanged():
    assert Sampling().adapt_windows(WINDOWS) == list(WINDOWS)
    assert Sampling().recent_seconds == 120
