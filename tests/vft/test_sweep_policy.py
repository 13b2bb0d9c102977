"""The policy that the operator and `vft run` share, with trials that take no time."""

import random
from dataclasses import replace

import pytest

from tests.harness.observations import NOW
from tests.harness.sweeps import sweep_of
from vft.protocol import sweep_policy
from vft.protocol.stages import Standing
from vft.protocol.sweep_policy import TrialReport
from vft.protocol.sweep_status import SweepStatus, TrialState

HALVING = {"firstStep": 100}
HOURS_A_STEP = 0.01


class Story:
    """Plays the launcher. A trial's loss is its quality, plus a part that falls with the steps."""

    def __init__(self, qualities=range(9), **changes):
        self.qualities = list(qualities)
        self.status, self.reports = SweepStatus(), {}
        self.edit(sweep_of(**changes))

    def edit(self, sweep=None, **changes):
        self.sweep = sweep or replace(self.sweep, spec=self.sweep.spec.but(**changes))
        self.tell()

    def tell(self, index=None, **report):
        if index is not None:
            self.reports[self.status.trials[index].name] = TrialReport(**report)
        self.status = sweep_policy.advance(self.sweep, self.status, self.reports, NOW)
        for index in self.running:
            name = self.status.trials[index].name
            last = self.reports.get(name, TrialReport(state=TrialState.RUNNING))
            self.reports[name] = replace(last, state=TrialState.RUNNING, standing=None)

    @property
    def running(self):
        return [index for index, trial in enumerate(self.status.trials) if trial.state is TrialState.RUNNING]

    @property
    def steps(self):
        return [trial.step for trial in self.status.trials]

    def train(self, index, step, state=TrialState.RUNNING, **details):
        self.tell(index, state=state, steps_done=step, gpu_hours=step * HOURS_A_STEP, **details)

    def arrive(self, index, measure="one", is_rejected=False):
        trial = self.status.trials[index]
        pause = sweep_policy.order(self.sweep, index, trial).get("pauseAtStep")
        step = max(pause or 900, trial.steps_done)
        loss = self.qualities[index] + 1000 / step
        standing = Standing(step=step, loss=loss, measure=measure, is_rejected=is_rejected)
        self.train(index, step, TrialState.PAUSED if pause else TrialState.FINISHED, standing=standing)

    def play(self, choose=min):
        while self.running:
            self.arrive(choose(self.running))
        return self


def test_one_at_a_time_exactly_the_best_third_goes_on():
    story = Story([5, 3, 8, 1, 7, 0, 2, 6, 4], halving=HALVING).play()
    assert story.steps == [100, 100, 100, 300, 100, 900, 300, 100, 100]
    assert (story.status.phase, story.status.leader, story.status.gpu_hours) == (
        "Succeeded",
        "harbour-006",
        21,
    )


def test_in_any_order_of_arrival_the_best_wins_in_at_most_half_of_the_steps():
    chance = random.Random(0)
    sweep = sweep_of(halving=HALVING)
    story = Story()
    for qualities, choose in [
        (range(9, 0, -1), min),
        *((chance.sample(range(9), 9), chance.choice) for _ in range(150)),
    ]:
        story.qualities, story.status, story.reports = list(qualities), SweepStatus(), {}
        story.edit(
            replace(sweep, spec=sweep.spec.but(parallelism=9 if choose is min else chance.randint(2, 9)))
        )
        story.train(0, 1)
        story.play(choose)
        assert story.status.leader == sweep.trials[story.qualities.index(min(qualities))].name
        assert (max(story.steps), sum(story.steps) <= 9 * 900 / 2) == (900, True)


def test_the_others_wait_for_the_cache_but_the_best_do_not_wait_for_the_slowest():
    story = Story([9, *range(8)], halving=HALVING, parallelism=9)
    assert story.running == [0]
    story.tell(0, state=TrialState.RUNNING, is_encoded=True)
    assert story.running == list(range(9))
    for index in range(1, 9):
        story.arrive(index)
    assert story.running == [0, 1, 2]


@pytest.mark.parametrize("trials", [1, 2, 4])
def test_the_best_of_too_few_still_finishes(trials):
    story = Story(range(trials, 0, -1), halving=HALVING, maxTrials=trials).play()
    assert story.steps == [100] * (trials - 1) + [900]


def test_more_trials_continue_a_sweep_and_a_better_one_takes_over():
    story = Story([3, 2, 1, 0], halving=HALVING, maxTrials=3).play()
    story.edit(sweep_of(halving=HALVING, maxTrials=4))
    assert (story.status.phase, story.status.finished_at) == ("Running", None)
    assert (story.play().steps, story.status.leader) == ([100, 100, 900, 900], "harbour-004")


@pytest.mark.parametrize(
    ("lose", "state"),
    [
        (lambda story: story.train(0, 301, TrialState.FAILED, note="out of memory"), "Failed"),
        (lambda story: story.arrive(0, is_rejected=True), "Rejected"),
        (lambda story: story.arrive(0, measure="another"), "Failed"),
        (lambda story: (story.reports.pop("harbour-001"), story.tell()), "Deleted"),
    ],
)
def test_when_the_finalist_loses_the_next_best_takes_its_place(lose, state):
    story = Story(halving=HALVING)
    while story.status.trials[0].rung < 2:
        story.arrive(min(story.running))
    story.tell()
    lose(story)
    story.play()
    assert (story.status.trials[0].state, story.status.leader, story.steps[1]) == (state, "harbour-002", 900)


def test_a_finished_trial_that_is_deleted_still_wins():
    story = Story(maxTrials=2).play()
    story.reports.clear()
    story.tell()
    assert (story.status.leader, story.status.gpu_hours) == ("harbour-001", 18)


def test_a_sweep_whose_trials_all_fail_says_why_and_can_be_retried_or_corrected():
    story = Story(maxTrials=2)
    for index in range(2):
        story.tell(index, state=TrialState.FAILED, note="no such bucket")
    assert (story.status.phase, story.status.message.endswith("harbour-001: no such bucket")) == (
        "Failed",
        True,
    )
    corrected = sweep_policy.advance(
        sweep_of(template={"data": {"source": "s3://b/c"}}), story.status, {}, NOW
    )
    assert [trial.state for trial in corrected.trials] == ["Running"]
    story.status = sweep_policy.retried(story.status)
    story.tell()
    assert story.play().steps == [900, 900]


@pytest.mark.parametrize("parallelism", [1, 4])
@pytest.mark.parametrize(("budget", "best_step"), [(3.5, 100), (9.5, 900), (13.5, 900), (18, 900)])
def test_the_budget_holds_and_is_kept_for_the_leader_and_a_higher_one_continues(
    budget, best_step, parallelism
):
    story = Story(range(9, 0, -1), halving=HALVING, budgetGpuHours=budget, parallelism=parallelism).play()
    assert budget - 2 <= story.status.gpu_hours <= budget
    assert (story.status.phase, max(story.steps)) == ("Succeeded", best_step)
    assert "raise budgetGpuHours" in story.status.message
    story.edit(budget_gpu_hours=100)
    assert (story.play().status.leader, story.steps[8]) == ("harbour-009", 900)


def test_with_a_budget_the_others_wait_until_a_step_has_a_price():
    story = Story(budgetGpuHours=20, parallelism=9)
    story.tell(0, state=TrialState.RUNNING, is_encoded=True, gpu_hours=1, encoding_gpu_hours=1)
    assert story.running == [0]
    story.tell(0, state=TrialState.RUNNING, steps_done=10, gpu_hours=1.1, encoding_gpu_hours=1)
    assert story.running == [0, 1]


def test_a_first_trial_that_overruns_the_budget_is_stopped_with_a_result():
    story = Story(budgetGpuHours=2)
    story.train(0, 200)
    story.play()
    assert (story.status.phase, story.status.leader, story.steps) == ("Succeeded", "harbour-001", [200])
    assert "paused at step 200" in story.status.message


@pytest.mark.parametrize(
    ("changes", "phase"),
    [({"suspend": True}, "Suspended"), ({"template": {"train": {"steps": 5}}}, "Failed")],
)
def test_suspending_or_redefining_stops_the_trials_until_it_is_undone(changes, phase):
    story = Story(maxTrials=2)
    usual = story.sweep
    story.train(0, 50)
    story.edit(sweep_of(maxTrials=2, **changes))
    assert (story.status.phase, story.status.trials[0].stop) == (phase, "save")
    story.train(0, 60, TrialState.PAUSED)
    assert (story.status.phase, story.running) == (phase, [])
    story.edit(usual)
    assert story.play().steps == [900, 900]


def applied_again(first):
    """Plays the sweep anew over its files, and gives it with the hours that it has spent this time."""
    again, spent = Story(first.qualities), 0
    again.status, again.reports = SweepStatus(), {}
    again.edit(first.sweep)
    stored, counted = dict(enumerate(trial.steps_done for trial in first.status.trials)), {}
    while again.running:
        index = min(again.running)
        trial, done = again.status.trials[index], stored.get(index, 0)
        goal = sweep_policy.order(again.sweep, index, trial).get("pauseAtStep", 900)
        hours = {"gpu_hours": counted.get(index, 0), "stored_gpu_hours": done * HOURS_A_STEP}
        if done < goal and not trial.stop:
            again.tell(index, state=TrialState.RUNNING, steps_done=done, **hours)
            stored[index], counted[index] = done + 10, counted.get(index, 0) + 10 * HOURS_A_STEP
            spent += 10 * HOURS_A_STEP
        else:
            standing = Standing(step=done, loss=first.qualities[index] + 1000 / max(done, 1), measure="one")
            state = TrialState.FINISHED if done == 900 else TrialState.PAUSED
            again.tell(index, state=state, steps_done=done, standing=standing, **hours)
    return again, spent


@pytest.mark.parametrize("qualities", [range(9), range(9, 0, -1)], ids=["best first", "best last"])
@pytest.mark.parametrize(("halving", "budget"), [(None, 20), (HALVING, 13.5), (HALVING, 18), (HALVING, 21)])
def test_a_sweep_that_is_applied_again_keeps_its_hours_and_its_winner(qualities, halving, budget):
    first = Story(qualities, halving=halving, budgetGpuHours=budget).play()
    again, spent = applied_again(first)
    assert again.status.gpu_hours == pytest.approx(first.status.gpu_hours + spent)
    assert again.status.gpu_hours <= budget + 10 * HOURS_A_STEP
    assert again.status.leader == first.status.leader


def fail_while(story, reason_of):
    """Fails each trial that starts, for as long as there is a reason for it."""
    while story.running and (reason := reason_of(story.sweep.trials[index := story.running[0]])):
        story.tell(index, state=TrialState.FAILED, note=reason)
    return story


def test_a_failure_that_no_parameter_explains_ends_the_sweep_early_until_it_is_retried():
    rates = {"train.learningRate": {"min": 1e-5, "max": 1e-3}, "train.lora.rank": {"values": [4]}}
    story = fail_while(
        Story(parameters=rates, maxTrials=9), lambda trial: f"no clips; see {trial.name}/report"
    )
    assert (story.status.phase, story.status.progress) == ("Failed", "2/9")
    assert story.status.message.endswith("retried; harbour-001: no clips; see harbour-001/report")
    story.status = sweep_policy.retried(story.status)
    story.tell()
    assert story.play().steps == [900] * 9


@pytest.mark.parametrize("seed", range(8))
def test_trials_that_fail_alike_for_one_value_do_not_end_the_sweep(seed):
    grid = {"train.learningRate": {"values": [1e-4, 3e-4, 1e-3]}, "train.lora.rank": {"values": [4, 512]}}
    story = Story(parameters=grid, seed=seed)
    fail_while(story, lambda trial: trial.parameters["train.lora.rank"] == 512 and "the rank is too high")
    assert story.status.phase == "Running"
