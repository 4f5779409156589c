import numpy as np
import pytest

from riser_models.errors import InputError
from riserd.events import EventLog
from riserd.policy.edits import with_rules
from riserd.policy.rules import Policy, Rule
from riserd.policy.selectors import FlowCell, select_channels
from riserd.policy.store import PolicyStore
from riserd.run_info import PositionInfo
from riserd.settings import Settings, load_settings
from riserd.steering.manager import ChangeRequest, PolicyManager, Proposal


@pytest.mark.parametrize(
    ("selector", "channels"),
    [("mod3=0", [3, 6]), ("MOD 3 = 1", [1, 4, 7]), ("2 - 3, 7", [2, 3, 7]), ("mod1=0", [*range(1, 8)])],
)
def test_selectors(selector, channels):
    assert (np.flatnonzero(select_channels(selector, FlowCell(7))) + 1).tolist() == channels


@pytest.mark.parametrize("selector", ["", "0", "8", "3-2", "1 2", "mod0=0", "mod9=8", "1,,2", "9" * 5000])
def test_a_selector_in_doubt_is_refused(selector):
    with pytest.raises(InputError):
        select_channels(selector, FlowCell(7))


def test_dropping_rules_never_changes_which_rule_has_a_channel():
    random, policy, expected = np.random.default_rng(0), Policy(), np.full(30, "", object)
    for number in range(200):
        first, last = sorted(random.integers(1, 31, 2))
        policy = with_rules(policy, [Rule(group=f"g{number}", channels=f"{first}-{last}")], FlowCell(30))
        expected[first - 1 : last] = f"g{number}"
        found = np.full(30, "", object)
        for rule in policy.rules:
            found[select_channels(rule.channels, FlowCell(30))] = rule.name
        assert found.tolist() == expected.tolist()
        assert len(policy.rules) == len(set(expected) - {""})


@pytest.mark.parametrize(("names", "waits_on"), [(["X1"], ["X1"]), (["X1", "X2"], [])])
def test_a_policy_set_without_minknow_never_guesses_among_positions(tmp_path, names, waits_on):
    store, events = PolicyStore(tmp_path / "policies.sqlite"), EventLog()
    policies = PolicyManager(store, Settings(state_dir=tmp_path), events)
    policies.change(ChangeRequest("", "me"), lambda _: Proposal(Policy(rules=[Rule(classes="coding")]), ""))
    policies.set_positions([PositionInfo(name, 0, simulated=True) for name in names])
    assert [revision.position for revision in policies.waiting()] == list(store.current()) == waits_on
    assert bool(events.alarms()) == (not waits_on)
    store.close()


def test_the_environment_overrides_the_file_and_a_misspelt_setting_is_named(tmp_path, monkeypatch):
    config = tmp_path / "riserd.toml"
    config.write_text("\ufeffthreads = 2\r\npositions = ['X1']\r\n")
    monkeypatch.setenv("RISER_POSITIONS", "X2, X3")
    settings = load_settings(config)
    assert (settings.threads, settings.positions) == (2, ("X2", "X3"))
    config.write_text("treads = 2")
    with pytest.raises(InputError, match="unknown setting 'treads'"):
        load_settings(config)
