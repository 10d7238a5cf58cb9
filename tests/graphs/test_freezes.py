from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.models.freeze import WEEKDAY_NAMES, parse_freeze


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("Fri 18:00 to Mon 08:00", "2027-01-08 18:00", "2027-01-11 07:59"),
        ("  FRIDAY 18:00  -  monday 8:00 europe/berlin ", "2027-01-08 17:00", "2027-01-11 06:59"),
        ("Fri 18:00 to Mon 08:00 Europe/Berlin", "2027-03-26 17:00", "2027-03-29 05:59"),  # summer time begins
        ("Sat to Sun", "2027-01-09 00:00", "2027-01-10 23:59"),
        ("22:00-06:00", "2027-01-05 22:00", "2027-01-06 05:59"),
        ("22:00 to 24:00 UTC", "2027-01-05 22:00", "2027-01-05 23:59"),
        ("2027-12-24 to 2027-12-26", "2027-12-24 00:00", "2027-12-26 23:59"),
        ("2027-12-24 12:00 to 2028-01-02 09:00 Asia/Shanghai", "2027-12-24 04:00", "2028-01-02 00:59"),
    ],
)
def test_freeze_covers_exactly_first_to_last_minute(text, first, last):
    first, last = (datetime.fromisoformat(timestamp).replace(tzinfo=UTC) for timestamp in (first, last))
    minute = timedelta(minutes=1)
    assert [parse_freeze(text).is_active(at) for at in (first - minute, first, last, last + minute)] == [
        False,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("weekends", "write it as"),
        ("Fri 18:00 to 08:00", "write it as"),
        ("Fry to Mon", "fry is not a day"),
        ("25:00 to 06:00", "hour"),
        ("22:00 to 06:00 Berlin", "not a time zone"),
        ("2027-12-26 to 2027-12-24", "is not after the start"),
        ("2027-02-30 to 2027-03-01", "day"),
    ],
)
def test_parse_freeze_with_invalid_text_raises_specific_error(text, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        parse_freeze(text)


BOUNDARIES = st.tuples(st.sampled_from(WEEKDAY_NAMES), st.integers(0, 23))


@given(
    st.lists(BOUNDARIES, min_size=2, max_size=2, unique=True),
    st.datetimes(datetime(2020, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
)
def test_weekly_freeze_and_reversed_freeze_are_complementary(boundaries, at):
    start, end = (f"{day} {hour}:00" for day, hour in boundaries)
    assert parse_freeze(f"{start} to {end}").is_active(at) != parse_freeze(f"{end} to {start}").is_active(at)
