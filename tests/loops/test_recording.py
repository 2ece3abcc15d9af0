"""What a program stores must be the states that it passed through. Beside a good record it may keep any other."""

import inspect

import numpy as np
import pytest

import mcmcdebug as md
from tests.loops import metropolis_shapes as walks
from tests.loops.normal import opened
from tests.specimens.reasons import GROUPS


def accepts(proposal, theta, y, rng):
    return np.log(rng.random()) < walks.level(proposal, y) - walks.level(theta, y)


def accepted_and_rejected(y, rng):
    theta, accepted, rejected = np.zeros(2), [], []
    for _ in range(2000):
        proposal = theta + rng.normal(size=2)
        if accepts(proposal, theta, y, rng):
            theta = proposal
            accepted.append(proposal)  # marked
        else:
            rejected.append(proposal)


def rows_left_at_zero(y, rng):
    theta, chain = np.zeros(2), np.zeros((2000, 2))
    for i in range(2000):
        proposal = theta + rng.normal(size=2)
        if accepts(proposal, theta, y, rng):
            theta = proposal
            chain[i] = theta  # marked


def until_enough_are_accepted(y, rng):
    theta, chain, kept = np.zeros(2), np.zeros((2000, 2)), 0
    while kept < 2000:
        proposal = theta + rng.normal(size=2)
        if accepts(proposal, theta, y, rng):
            theta = proposal
            chain[kept] = theta  # marked
            kept += 1


def from_the_last_entry(y, rng):
    chain = [np.zeros(2)]
    while len(chain) < 2000:
        theta = chain[-1]
        proposal = theta + rng.normal(size=2)
        if accepts(proposal, theta, y, rng):
            chain.append(proposal)  # marked


def the_chain_is_kept_after_burn_in(y, rng):
    theta, accepted, chain = np.zeros(2), [], []
    for i in range(2000):
        proposal = theta + rng.normal(size=2)
        if accepts(proposal, theta, y, rng):
            theta = proposal
            accepted.append(theta)
        if i > 500:
            chain.append(theta)


def the_chain_is_kept_by_a_helper(y, rng):
    theta, accepted, chain = np.zeros(2), [], []
    keep = chain.append
    for _ in range(2000):
        proposal = theta + rng.normal(size=2)
        if accepts(proposal, theta, y, rng):
            theta = proposal
            accepted.append(theta)
        keep(theta)


def one_array_again_and_again(y, rng):
    theta, chain = np.zeros(2), []
    for _ in range(2000):
        proposal = theta + rng.normal(size=2)
        if accepts(proposal, theta, y, rng):
            theta[:] = proposal
        chain.append(theta)  # marked


def one_dict_in_every_tenth_row(y, rng):
    state, chain = {"theta": np.zeros(2)}, []
    for i in range(2000):
        proposal = state["theta"] + rng.normal(size=2)
        if accepts(proposal, state["theta"], y, rng):
            state["theta"] = proposal
        if i > 700 and i % 10 == 0:
            chain.append((i, state))  # marked


def the_proposals(y, rng):
    theta, chain = np.zeros(2), np.zeros((1000, 2))
    for i in range(2000):
        proposal = theta + rng.normal(size=2)
        if accepts(proposal, theta, y, rng):
            theta = proposal
        if i % 2:
            chain[i // 2] = np.exp(proposal)  # marked


def into_integers(y, rng):
    theta, chain = np.zeros(2), np.full((2000, 2), 0)
    for i in range(2000):
        proposal = theta + rng.normal(size=2)
        if accepts(proposal, theta, y, rng):
            theta = proposal
        chain[i] = theta  # marked


def from_where_no_move_is_made(y, rng):
    theta = np.full(2, 1e200)
    for _ in range(2000):
        proposal = theta + rng.normal(size=2)
        if accepts(proposal, theta, y, rng):
            theta = proposal


WRONG = {
    accepted_and_rejected: "rejections_not_recorded",
    rows_left_at_zero: "rejections_not_recorded",
    until_enough_are_accepted: "rejections_not_recorded",
    from_the_last_entry: "rejections_not_recorded",
    one_array_again_and_again: "stored_without_copy",
    one_dict_in_every_tenth_row: "stored_without_copy",
    the_proposals: "proposals_stored",
    into_integers: "stored_as_integers",
}


@pytest.mark.slow
@pytest.mark.parametrize("program", WRONG)
def test_a_wrong_record_is_a_fault_at_its_line(program):
    [fault] = opened(md.Loop(program), walks.MODEL).findings
    lines, first = inspect.getsourcelines(program)
    assert (fault.code, fault.variables, fault.witness.stands_alone) == (WRONG[program], ("theta",), True)
    assert [lines[number - first].endswith("# marked\n") for number in fault.source.marked] == [True]


@pytest.mark.parametrize(
    "program", [the_chain_is_kept_after_burn_in, the_chain_is_kept_by_a_helper, walks.cached, walks.levels_in_a_history]
)
def test_a_whole_chain_or_none_is_not(program):
    assert opened(md.Loop(program), walks.MODEL).findings == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "code"), [(into_integers, "stored_as_integers"), (from_where_no_move_is_made, "stuck_at_start")]
)
def test_the_fault_reaches_the_report(program, code):
    report = md.check(walks.MODEL, md.Loop(program), only="contract")
    assert [finding.code for finding in report.findings if finding.severity == "fault"] == [code]


class Gibbs:
    def __init__(self, y, rng):
        self.y, self.rng, self.mu, self.theta = y, rng, 0.0, np.zeros(3)

    def sweep(self):
        self.theta[:] = self.rng.normal((self.mu + self.y) / 2, np.sqrt(0.5))
        self.mu = self.rng.normal(self.theta.sum() / 4, 0.5)

    def run(self, keep):
        trace = {"theta": []}
        for i in range(600):
            self.sweep()
            if i >= 100 and i % 2:
                trace["theta"].append(keep(self.theta))
        return trace


@pytest.mark.slow
@pytest.mark.parametrize(("keep", "codes"), [(np.copy, []), (np.asarray, ["stored_without_copy"])])
def test_a_record_is_judged_where_a_helper_makes_the_whole_pass(keep, codes):
    report = md.check(GROUPS, md.Loop(lambda y, rng: Gibbs(y, rng).run(keep)), only="contract", effort="quick")
    assert report.updates == ("theta", "mu")
    assert [finding.code for finding in report.findings if finding.severity != "note"] == codes
