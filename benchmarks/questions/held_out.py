"""Held-out questions, written after the rules. Do not tune the rules on them; write new questions instead."""

from tests.support.questions import expected as e
from tests.support.questions.expected import build_case
from tests.support.questions.fixture import POOL_ERROR, REFUSED_ERROR

ORDERS = "order-service"
CASES = [
    build_case("morning all, what fraction of checkout calls are failing right now", e.expect_errors("checkout")),
    build_case("payments 5xx over the past 15 min?", e.expect_errors("payments", 15)),
    build_case("are the errors tailing off at all", e.expect_errors(ORDERS), thread=ORDERS),
    build_case("on the train so can't open grafana, payments error rate pls", e.expect_errors("payments")),
    build_case("what's p90 looking like for search", e.expect_percentile("search", 0.9)),
    build_case("is ledger responding slowly for anyone else", e.expect_latency("ledger")),
    build_case("typical response time on cart?", e.expect_latency("cart")),
    build_case("how many rps is cart doing", e.expect_traffic("cart")),
    build_case("has traffic to checkout picked up", e.expect_traffic("checkout")),
    build_case("is ledger getting any requests", e.expect_traffic("ledger")),
    build_case("how's cart doing on memory", e.build_memory_expectation("cart")),
    build_case("is ledger anywhere near its memory limit", e.build_memory_expectation("ledger")),
    build_case("cpu on cart maxed?", e.expect_cpu("cart")),
    build_case("how often has inventory crashed", e.expect_restarts("inventory")),
    build_case("any of the checkout pods restarted lately", e.expect_restarts("checkout")),
    build_case("how many inventory pods are actually up", e.expect_pods("inventory")),
    build_case("k8s events on inventory pls", e.expect_events("inventory")),
    build_case("anything jump out in the payments logs", e.expect_logs("payments", REFUSED_ERROR)),
    build_case("show me what it's logging", e.expect_logs(ORDERS, POOL_ERROR), thread=ORDERS),
    build_case("was there a release on search recently", e.expect_changes("search")),
    build_case("did a deploy just go out for search", e.expect_changes("search")),
    build_case("alarm went off, is cart alright", e.expect_health("cart")),
    build_case("why is checkout so unhappy", e.expect_health("checkout")),
    build_case("what time did the payments errors kick in", e.expect_onset("payments")),
    build_case("could checkout be affected as well", e.expect_health("checkout", linked=1), thread="payments"),
    build_case("have we seen this one before?", e.expect_history(ORDERS), thread=ORDERS),
    build_case("帮忙瞅一眼 payments 现在报错多不多", e.expect_errors("payments")),
    build_case("checkout 过去十分钟失败率", e.expect_errors("checkout", 10)),
    build_case("search 的 p95 现在是个什么水平", e.expect_percentile("search", 0.95)),
    build_case("用户说 search 很卡，耗时多少", e.expect_latency("search")),
    build_case("cart 流量有没有涨上来", e.expect_traffic("cart")),
    build_case("ledger 内存会不会不够", e.build_memory_expectation("ledger")),
    build_case("cart cpu 高不高啊", e.expect_cpu("cart")),
    build_case("inventory 总共崩了几回", e.expect_restarts("inventory")),
    build_case("inventory 副本都起来了没", e.expect_pods("inventory")),
    build_case("payments 日志里有啥线索没", e.expect_logs("payments", REFUSED_ERROR)),
    build_case("search 最近谁发过版", e.expect_changes("search")),
    build_case("cart 这会儿还扛得住吗", e.expect_health("cart")),
    build_case("报错是从几点开始的", e.expect_onset(ORDERS), thread=ORDERS),
    build_case("这种情况之前有过吗", e.expect_history(ORDERS), thread=ORDERS),
]
