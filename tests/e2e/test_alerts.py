"""Each alert fires on its own trouble alone, by Prometheus's own tester."""

import pytest
import yaml

from daemons import output, program
from fleet import DOCKER

RULES = DOCKER / "prometheus/alerts.yml"
MINUTES = 70

# A series is a first value and its growth in a minute.
HEALTHY = {
    "up{}": (1, 0),
    "sardine_ready{}": (1, 0),
    'sardine_responses_total{code="200"}': (0, 1000),
    'sardine_responses_total{code="400"}': (0, 500),
    'sardine_responses_total{code="CANCELLED"}': (0, 500),
    'sardine_responses_total{code="429"}': (0, 1),
    'sardine_responses_total{code="503"}': (0, 1),
    'sardine_key_requests_total{outcome="completed"}': (0, 100),
    'sardine_key_requests_total{outcome="interrupted"}': (0, 100),
    'sardine_key_requests_total{outcome="failed"}': (0, 50),
    'sardine_key_requests_total{outcome="abandoned"}': (0, 5),
    'sardine_key_requests_total{outcome="expired"}': (0, 5),
    'sardine_key_requests_total{outcome="refused"}': (0, 1),
    'sardine_key_requests_total{outcome="abandoned",model_name="little used"}': (0, 0.5),
    'vllm:request_queue_time_seconds_bucket{le="1"}': (0, 95),
    'vllm:request_queue_time_seconds_bucket{le="60"}': (0, 100),
    'vllm:request_queue_time_seconds_bucket{le="+Inf"}': (0, 100),
    "vllm:num_preemptions_total{}": (0, 1),
    'sardine_build_info{system_fingerprint="a"}': (1, 0),
    'sardine_build_info{system_fingerprint="a",instance="b"}': (1, 0),
    'sardine_build_info{system_fingerprint="b",model_name="other"}': (1, 0),
}
TROUBLES = [
    (None, {}),
    ("SardineDown", {"sardine_ready{}": None}),
    ("SardineReplicaUnreachable", {'up{instance="b"}': (0, 0)}),
    ("SardineReplicaNotReady", {'sardine_ready{instance="b"}': (0, 0)}),
    ("SardineErrors", {'sardine_responses_total{code="500"}': (0, 30)}),
    ("SardineErrors", {'sardine_responses_total{code="UNAVAILABLE"}': (0, 30)}),
    ("SardineRefusing", {'sardine_responses_total{code="429"}': (0, 30)}),
    ("SardineRefusing", {'sardine_responses_total{code="RESOURCE_EXHAUSTED"}': (0, 30)}),
    ("SardineTimingOut", {'sardine_key_requests_total{outcome="expired"}': (0, 15)}),
    ("SardineTimingOut", {'sardine_key_requests_total{outcome="abandoned"}': (0, 15)}),
    ("SardineOverloaded", {'sardine_key_requests_total{outcome="refused"}': (0, 100)}),
    ("SardineQueueing", {'vllm:request_queue_time_seconds_bucket{le="1"}': (0, 80)}),
    ("SardinePreempting", {"vllm:num_preemptions_total{}": (0, 10)}),
    ("SardineReplicasDiffer", {'sardine_build_info{system_fingerprint="c"}': (1, 0)}),
]


def test_every_alert_has_a_case():
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} | {None} == {alert for alert, _ in TROUBLES}


@pytest.mark.parametrize(("alert", "changes"), TROUBLES)
def test_what_fires(alert, changes, tmp_path):
    series = [
        {"series": name.replace("{", '{job="sardine",'), "values": f"{line[0]}+{line[1]}x{MINUTES}"}
        for name, line in (HEALTHY | changes).items()
        if line
    ]
    firing = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{MINUTES}m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    (tmp_path / "case").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [case]}))
    output(program("promtool"), "test", "rules", tmp_path / "case")
