"""promtool runs each alert on a history that must fire it, and on ones that must not."""

import json
import re

from harness.paths import ROOT
from harness.process import run

RULES = ROOT / "packaging/monitoring/alerts.yml"
# A history has a value for each minute of an hour, in promtool's notation. It is judged at its end.
ZERO, ONE = "0x60", "1x60"


def either(series, firing, *quiet):
    return [{series: history} for history in (firing, *quiet)]


def volume(free):
    return {"millrace_log_dir_capacity_bytes": "1000x60", "millrace_log_dir_free_bytes": free}


def connections(each):
    shards = {f'millrace_shard_connections{{shard="{index}"}}': f"{each}x60" for index in (0, 1)}
    return shards | {"millrace_connections_limit": "100x60"}


def voters(reachable):
    return {"millrace_quorum_voters": "3x60", "millrace_quorum_reachable_voters": reachable}


def latencies(quick_of_100):
    counts = {"0.5": quick_of_100, "1": 100, "+Inf": 100}
    name = "millrace_request_duration_seconds_bucket"
    return {f'{name}{{api="Produce",le="{bound}"}}': f"0+{count}x60" for bound, count in counts.items()}


def group(seconds, members):
    return {
        'millrace_group_lag_seconds{group="g",topic="t"}': seconds,
        'millrace_group_members{group="g"}': members,
    }


ACTIVE = "millrace_quorum_has_active_controller"
# The first of each list fires.
CASES = {
    "NodeDown": either("up", "1x56 0x3", "1x58 0x1"),
    "NodeNotServing": either('millrace_node_state{state="serving"}', ZERO, "1x55 0x4"),
    "NodeRestarting": either("process_start_time_seconds", "1x45 2x4 3x4 4x4", "1x45 2x14"),
    "ShardStalled": either("millrace_shard_stalled_seconds", "0x59 45", "2x60"),
    "ShardSaturated": either("millrace_shard_busy_seconds_total", "0+58x60", "0+45x60"),
    "ConnectionsNearLimit": [connections(46), connections(44)],
    "LoginsFailing": either("millrace_failed_logins_total", "0+120x60", "0x57 900x2"),
    "NoActiveController": [{ACTIVE: ZERO}, {ACTIVE: "1x59 0"}, {ACTIVE: ZERO, ACTIVE + '{other="x"}': ONE}],
    "ControllerUnreachable": [voters("2x60"), voters("3x55 2x4")],
    "PartitionsOffline": either("millrace_cluster_offline_partitions", "0x57 1x2", "0x59 9"),
    "PartitionsUnderMinIsr": either("millrace_under_min_isr_partitions", "0x56 1x3", "0x59 9"),
    "PartitionsUnderReplicated": either("millrace_under_replicated_partitions", ONE, "0x55 9x4"),
    "IsrFlapping": either("millrace_isr_shrinks_total", "0+1x60", "0x57 500x2"),
    "LogDirOffline": either('millrace_log_dir_state{state="offline"}', "0x59 1", ZERO),
    "LogDirFull": either('millrace_log_dir_state{state="full"}', "0x57 1x2", ZERO),
    "LogDirFilling": [volume("90x60"), volume("200x60"), volume("990-5x60")],
    "ProduceSlow": [latencies(95), latencies(100)],
    "GroupLagging": [group("400x60", ONE), group("200x60", ONE), group("400x60", ZERO)],
    "GroupStopped": [group("400x60", "1x30 0x29"), group("400x60", ZERO), group(ZERO, "1x30 0x29")],
}
MORE_THAT_FIRE = [("LogDirFilling", volume("420-2x60"))]


def in_job(series):
    name, _, labels = series.rstrip("}").partition("{")
    return f'{name}{{job="millrace",instance="a",{labels}}}'


def scenario(alert, histories, fires):
    return {
        "interval": "1m",
        "input_series": [
            {"series": in_job(series), "values": values} for series, values in histories.items()
        ],
        "promql_expr_test": [
            {
                "expr": f'count(ALERTS{{alertname="Millrace{alert}",alertstate="firing"}})',
                "eval_time": "60m",
                "exp_samples": [{"labels": "{}", "value": 1}] if fires else [],
            }
        ],
    }


def test_the_rules_are_well_formed_and_each_has_cases_and_a_row_in_the_manual():
    run("promtool", "check", "rules", RULES)
    assert re.findall(r"alert: Millrace(\w+)", RULES.read_text()) == list(CASES)
    assert re.findall(r"^\| `Millrace(\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.M) == list(CASES)


def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    tests = [scenario(alert, it, index == 0) for alert in CASES for index, it in enumerate(CASES[alert])]
    tests += [scenario(alert, histories, True) for alert, histories in MORE_THAT_FIRE]
    file = tmp_path / "cases.yml"
    file.write_text(json.dumps({"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": tests}))
    run("promtool", "test", "rules", file)
