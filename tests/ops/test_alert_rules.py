import re
import subprocess

import yaml

from deploy.local import program
from tests.ops.deployed import ROOT, RULES, rules

CASES = RULES.with_name("alerts.test.yml")
ALERTS = [rule for rule in rules() if "alert" in rule]


def test_promtool_passes_the_rules_and_their_cases():
    for words in ["check", "rules", RULES], ["test", "rules", CASES]:
        done = subprocess.run([program("promtool"), *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_fires_in_some_case():
    assert set(re.findall(r'alertname="(\w+)"', CASES.read_text())) == {a["alert"] for a in ALERTS}


def test_the_healthy_and_the_idle_case_feed_every_rule():
    """A rule without its series is silent whatever it says."""
    needed = {name for rule in rules() for name in re.findall(r"freshrec_\w+", rule["expr"])}
    for case in yaml.safe_load(CASES.read_text())["tests"][:2]:
        assert not any(check["exp_samples"] for check in case["promql_expr_test"])
        assert needed <= {each["series"].partition("{")[0] for each in case["input_series"]}


def test_every_alert_links_to_its_own_runbook_entry():
    for alert in ALERTS:
        page, anchor = alert["annotations"]["runbook"].split("#")
        assert anchor == alert["alert"].lower()
        assert f"### {alert['alert']}\n" in (ROOT / page).read_text()
