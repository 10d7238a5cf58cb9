"""Measure how much free prose the verifier accepts: python -m benchmarks.models.prose

A large model wrote these statements about the scenarios, and they are model-labelled as true. Each statement cites the
facts that contain its quoted words.
"""

import asyncio

from graphs.explanation.verifier import verify_statements
from graphs.models.explanation import Statement
from integrations.simulated.scenarios import SCENARIOS
from tests.support.scenario_runs import run_scenario

TRUE_STATEMENTS = {
    "stuck-pods": [
        ("Three of the twelve order-service pods fail 48% of requests, against 0.2% for the rest.", "rules|These"),
        ("The failing pods log an exhausted connection pool, hinting at leaked connections.", "Logged"),
        ("They are spread over 3 nodes and run the same revision as their healthy peers.", "On 3 nodes"),
        ("Service-wide, mean latency has ballooned from 50 ms to 662 ms.", "Mean latency"),
        ("12 个 Pod 中有 3 个失败率达 48%，其余 9 个正常。", "rules|These"),
    ],
    "memory-leak": [
        ("Two pods are close to their 512 MiB memory limit, at 96%.", "rules|96%"),
        ("The remaining ten stay at or below 40%, so the growth is not fleet-wide.", "other 10"),
        ("Their p99 latency of 3 seconds is consistent with garbage collection under memory pressure.", "p99"),
        ("Nothing has been deployed for nine days.", "No deploy"),
    ],
    "deadlock": [
        ("The only pod has completed no requests in two minutes while using almost no CPU.", "finished|1m CPU"),
        ("The backlog has grown from 15,000 to 45,000 items.", "waiting"),
        ("The broker is healthy, with 3 of 3 Ready, so the hang is inside the consumer.", "3 of 3"),
    ],
    "stale-pool": [
        ("Four pods fail 60% of their requests.", "These"),
        ("Their logs show writes rejected by a read-only postgres, as happens after a failover.", "Logged"),
        ("A fifth of all requests fail.", "Whole service"),
    ],
    "bad-deploy": [
        ("Errors began when revision 42 rolled out 9 minutes ago.", "began"),
        ("That revision changed the image from 2.7.0 to 2.8.0.", "Changed"),
        ("The logs report an unknown column 'discount', which points to a missing schema migration.", "Logged"),
        ("故障始于 9 分钟前发布的版本 42。", "began"),
    ],
    "bad-config": [
        ("Every pod started since order-service-config was edited 25 minutes ago is crashing.", "Every pod"),
        ("According to the logs, app.yaml cannot be parsed at line 12.", "Logged"),
        ("The container exits with code 1 and has restarted six times.", "keeps dying"),
    ],
    "missing-secret": [("New pods cannot start because the secret db-login does not exist.", "rules|db-login")],
    "oom-at-limit": [
        ("All 12 pods are being OOMKilled at their 512 MiB limit.", "rules|outgrows|OOMKilled"),
        ("No recent deploy explains the growth in memory.", "No deploy"),
    ],
    "traffic-surge": [
        ("Traffic is running at 1,440 requests per second, 2.4 times its normal level.", "Traffic"),
        ("Pods are pinned at 100% of their CPU limit and throttled in 60% of periods.", "100%|throttled"),
        ("Latency is 14 times its usual value.", "Mean latency"),
        ("流量是平时的 2.4 倍，平均延迟升至 700 毫秒。", "Traffic|Mean latency"),
    ],
    "hpa-at-maximum": [("The autoscaler has hit its ceiling of 12 replicas and wants more.", "Autoscaler")],
    "dependency-down": [
        ("postgres has 0 of 3 pods Ready, and all 12 pods fail in the same way.", "0 of 3|all alike"),
        ("85% of requests fail, and the logs show refused connections to the database.", "Whole service|Logged"),
    ],
    "deep-fault": [
        ("The fault originates in ledger and reaches order-service through payments and checkout.", "rules|Calls"),
        ("Errors in shop/ledger jumped from 0.2% to 15%.", "errors 0.2%"),
    ],
    "bad-node": [
        ("All of the bad pods run on worker-2, where TCP retransmits are at 12%.", "all run|TCP"),
        ("Pods of search also suffer on worker-2 only, which implicates the node's network.", "shop/search|TCP"),
    ],
    "unschedulable": [("Four pods are pending because no node has enough CPU.", "rules|Insufficient")],
    "bad-probe": [("Revision 42 removed the start-up probe, so liveness checks kill the app early.", "rules|Changed")],
    "cold-start": [
        ("The slow pods started at most 75 seconds ago and are probably still warming up.", "rules|at most")
    ],
    "failing-canary": [("Only the canary fails, at 25%, while the 11 stable pods are fine.", "Only the|This pod")],
}


async def main() -> None:
    kept_count = 0
    for name, statements in TRUE_STATEMENTS.items():
        evidence = (await run_scenario(SCENARIOS[name].build_fleet())).evidence
        for text, quoted in statements:
            cites = tuple(
                next(fact.number for fact in evidence.facts if words in fact.text) for words in quoted.split("|")
            )
            verified = verify_statements([Statement(text=text, cites=cites)], evidence)
            kept_count += len(verified.accepted)
            for dropped in verified.rejected:
                print(f"{text} Dropped: {dropped.reason}")
    print(f"{kept_count} of {sum(map(len, TRUE_STATEMENTS.values()))} kept")


if __name__ == "__main__":
    asyncio.run(main())
