"""Sends thousands of single-alert webhooks for 200 services, with Slack's rate limits enabled."""

import asyncio
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace

from lab.bot import APPROVER
from lab.postgres import PostgresServer
from lab.slack import Message
from stress.databases import open_database_server
from stress.duplicates import count_duplicate_cards, count_duplicate_replies
from stress.environment import StressEnvironment, WaitTimeoutError, open_environment
from stress.load import LoadGenerator, build_webhook_request
from stress.measurements import Measurement, SuiteOptions
from stress.storm_fleet import CachedFleetReader, build_alert_payload, build_storm_fleet, generate_storm_alerts

SMALL_ALERT_COUNT, LARGE_ALERT_COUNT, CONNECTION_COUNT = 10_000, 100_000, 50
MIN_ACCEPT_RATE = 1000  # alerts per second
SHORT_MIN_ACCEPT_RATE = 250  # CI machines differ up to threefold in speed
MIN_ATTACH_RATE = 100  # alerts per second; also sets the timeout
MAX_ACK_SECONDS, MAX_EVICTION_SECONDS, MAX_MEMORY_MIB = 1, 15, 300
# Tolerance factors for linear and constant growth, which allow for noise between two runs.
LINEAR_TOLERANCE, CONSTANT_TOLERANCE = 1.25, 1.25
MAX_ACCEPT_SLOWDOWN = 1.5  # a constant cost per alert gives 1, and a cost proportional to the stored alerts gives 2
NOT_MEASURED = float("inf")


@dataclass
class StormResult:
    alert_count: int
    accept_times: list[float] = field(default_factory=list)  # seconds since the start, ascending
    attached_seconds: float = NOT_MEASURED
    ack_seconds: float = NOT_MEASURED
    eviction_seconds: float = NOT_MEASURED
    peak_mib: float = NOT_MEASURED

    def get_accept_seconds(self, percent: int = 100) -> float:
        """Return the seconds taken to accept `percent` of the alerts."""
        count = self.alert_count * percent // 100
        return self.accept_times[count - 1] if len(self.accept_times) >= count else NOT_MEASURED


async def run_suite(options: SuiteOptions) -> list[Measurement]:
    sizes = [
        size
        for size in ((SMALL_ALERT_COUNT,) if options.is_short else (SMALL_ALERT_COUNT, LARGE_ALERT_COUNT))
        if options.name_filter in f"{size:,}"
    ]
    measurements = []
    for database in options.databases:
        storms = [StormResult(size) for size in sizes]
        with open_database_server(database) as postgres:
            results = [measurement for storm in storms for measurement in await _run_storm(storm, postgres, options)]
        if len(storms) == 2:
            results += check_growth(*storms)
        measurements += [replace(measurement, database=database) for measurement in results]
    return measurements


def check_limits(storm: StormResult, is_short: bool) -> list[Measurement]:
    min_rate = SHORT_MIN_ACCEPT_RATE if is_short else MIN_ACCEPT_RATE
    return [
        Measurement.expect_at_most("all accepted in", storm.get_accept_seconds(), storm.alert_count / min_rate, "s", 1),
        Measurement.expect_at_most(
            "all attached in", storm.attached_seconds, storm.alert_count / MIN_ATTACH_RATE, "s", 1
        ),
        Measurement.expect_at_most("click acknowledged in", storm.ack_seconds, MAX_ACK_SECONDS, "s", 2),
        Measurement.expect_at_most("click to first eviction", storm.eviction_seconds, MAX_EVICTION_SECONDS, "s", 1),
        Measurement.expect_at_most("peak memory", storm.peak_mib, MAX_MEMORY_MIB, "MiB"),
    ]


def check_growth(small: StormResult, large: StormResult) -> list[Measurement]:
    max_time_ratio = large.alert_count / small.alert_count * LINEAR_TOLERANCE
    ratios = {
        "time to attach": (large.attached_seconds / small.attached_seconds, max_time_ratio),
        "memory": (large.peak_mib / small.peak_mib, CONSTANT_TOLERANCE),
    }
    return [
        Measurement.expect_at_most(f"Ten times the alerts: {name}", *ratio, "times", 2)
        for name, ratio in ratios.items()
    ]


def check_accept_slowdown(storm: StormResult) -> Measurement:
    """Check the ratio of the time to accept the last 40% of the alerts in `storm` to that of the previous 40%.

    The first 20% are excluded, because they arrive before most diagnoses start.
    """
    start, middle, end = (storm.get_accept_seconds(percent) for percent in (20, 60, 100))
    name = "time to accept the last 40% / the 40% before"
    return Measurement.expect_at_most(name, (end - middle) / (middle - start), MAX_ACCEPT_SLOWDOWN, "times", 2)


async def _run_storm(storm: StormResult, postgres: PostgresServer | None, options: SuiteOptions) -> list[Measurement]:
    async with open_environment(build_storm_fleet, postgres, is_instrumented=False) as environment:
        [server], fleet = environment.replicas, environment.fleet
        server.start()
        environment.backends.ports["kubernetes"] = CachedFleetReader(fleet)
        sent, requests = [], []
        for service, body in generate_storm_alerts(fleet, storm.alert_count, options.seed):
            sent.append((body["alerts"][0]["fingerprint"], service))
            requests.append(build_webhook_request(body))
        load = LoadGenerator(server.port, requests)
        try:
            await environment.wait_until_ready()
            await _measure_storm(storm, environment, load, await _create_open_plan(environment))
            await _wait_for_slack_backlog(environment)
        except WaitTimeoutError as error:
            print(f"storm of {storm.alert_count:,}: {error}", file=sys.stderr)
        environment.restart_exited_replicas()  # counts an exit since the last poll
        storm.peak_mib = server.read_peak_memory_mib()
        counts = _count_violations(environment, [sent[index] for index in load.accepted_indexes])
        counts = {"alerts rejected or timed out": storm.alert_count - len(load.accepted_indexes)} | counts
        measurements = [
            *check_limits(storm, options.is_short),
            *(Measurement.expect_zero(name, count) for name, count in counts.items()),
        ]
        if storm.alert_count == LARGE_ALERT_COUNT:
            measurements.append(check_accept_slowdown(storm))
        if not all(measurement.passed for measurement in measurements):
            environment.keep_directory = True
            print(f"storm of {storm.alert_count:,}: logs in {environment.directory}", file=sys.stderr)
    return [replace(measurement, name=f"{storm.alert_count:,}: {measurement.name}") for measurement in measurements]


async def _create_open_plan(environment: StressEnvironment) -> Message:
    payload = build_alert_payload(environment.fleet, environment.fleet.pods[0].name, "HighErrorRate", -1)
    await LoadGenerator(environment.replicas[0].port, [build_webhook_request(payload)]).send_requests(
        connection_count=1
    )
    return await environment.wait_until(
        lambda: next((card for card in environment.slack.cards if "Deny" in card.buttons), None), "a plan"
    )


async def _measure_storm(
    storm: StormResult, environment: StressEnvironment, load: LoadGenerator, card: Message
) -> None:
    async def click_at_midpoint() -> None:
        with suppress(WaitTimeoutError, TimeoutError):
            await environment.wait_until(
                lambda: len(load.accepted_indexes) >= storm.alert_count / 2, "half the storm", timeout_seconds
            )
            clicked_at = time.monotonic()
            storm.ack_seconds = (await environment.slack.click(card, "Restart 3 pods", APPROVER)).seconds
            await environment.wait_until(lambda: environment.fleet.evicted, "an eviction", timeout_seconds)
            storm.eviction_seconds = time.monotonic() - clicked_at

    timeout_seconds, started_at = storm.alert_count / MIN_ATTACH_RATE, time.monotonic()
    environment.start_background_task(click_at_midpoint())
    await load.send_requests(CONNECTION_COUNT)
    storm.accept_times = [accepted_at - started_at for accepted_at in load.accept_times]
    await environment.wait_until(
        lambda: not environment.store_reader.has_unrouted_alerts(), "every alert to have an incident", timeout_seconds
    )
    storm.attached_seconds = time.monotonic() - started_at
    await asyncio.gather(*environment.background_tasks)


async def _wait_for_slack_backlog(environment: StressEnvironment) -> None:
    """Advance the clock until Slack mentions every service and all checks have started, for at most 600 s.

    The clock drives Slack's rate limits. It advances in steps small enough for the server's polling to follow.
    """
    for _ in range(60):
        if not _list_unmentioned_services(environment) and environment.store_reader.have_all_checks_started():
            break
        environment.clock.advance(seconds=10)
        await asyncio.sleep(1)
    for _ in range(2):  # triggers the reconciliation of posts whose response was lost
        environment.clock.advance(seconds=70)
        await asyncio.sleep(1.5)


def _list_unmentioned_services(environment: StressEnvironment) -> list[str]:
    visible_text = "\n".join(message.content for message in environment.slack.visible_messages)
    return [
        service.target.name
        for service in (environment.fleet, *environment.fleet.other_fleets)
        if service.target.name not in visible_text
    ]


def _count_violations(environment: StressEnvironment, accepted: list[tuple[str, str]]) -> dict[str, int]:
    alerts = environment.store_reader.load_alerts()
    service_by_incident = {item.id: item.service for item in environment.store_reader.load_incidents()}
    incidents = Counter(service_by_incident.values())
    names = {item.target.name for item in (environment.fleet, *environment.fleet.other_fleets)}
    service_by_alert = {fingerprint: service_by_incident[alert.incident_id] for fingerprint, alert in alerts.items()}
    return {
        "alerts lost": sum(fingerprint not in service_by_alert for fingerprint, _ in accepted),
        "alerts in another service's incident": sum(
            service_by_alert.get(fingerprint, name) != name for fingerprint, name in accepted
        ),
        "missing or extra incidents": sum(abs(incidents[name] - (name in names)) for name in {*names, *incidents}),
        "services not named in Slack": len(_list_unmentioned_services(environment)),
        "duplicate cards and replies": count_duplicate_cards(environment.slack.cards)
        + count_duplicate_replies(environment.slack.visible_messages),
        "servers that exited unexpectedly": environment.unexpected_exit_count,
    }
