"""Real supervisors, torchrun agents and ranks under seeded faults, restarted as the operator would."""

import collections
import contextlib
import itertools
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch

from tests.harness import chaos
from tests.harness.processes import eventually
from tests.harness.proxy import CUT_SHORT, HANG_UP, THROTTLE
from vft.launch.machine import Machine
from vft.protocol.stages import Plan, Stage, Verdict, first_cause
from vft.runs import history

pytestmark = [
    pytest.mark.slow,
    pytest.mark.release,
    pytest.mark.chaos,
    pytest.mark.timeout(900 + 60 * chaos.FAULTS),
]

# What each must end the attempt with.
FATAL = {
    "kill mid-step": Verdict.CRASHED,
    "kill mid-upload": Verdict.CRASHED,
    "kill mid-prune": Verdict.CRASHED,
    "terminate": Verdict.INTERRUPTED,
    "abort": Verdict.CRASHED,
    "freeze": Verdict.HUNG,
}
OUTAGES = {"store down": HANG_UP, "store throttles": THROTTLE, "store cuts answers short": CUT_SHORT}
STEPS = 300 if chaos.LONG else 120


def process_with(variable, value, module):
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.cmdline()[-3:].count(module) and process.environ().get(variable) == str(value):
                return process
    raise LookupError(f"no {module} has {variable}={value}")


def rank(number):
    return process_with("RANK", number, "vft_trainer.stages.worker")


class Saboteur:
    def __init__(self, proxy, output, faults):
        self.faults, self.done = collections.deque(faults), collections.Counter()
        self.output, self.newest, self.gaps = output, None, []
        self._chance, self._requests, self._trap, self._misdeed = random.Random(chaos.SEED), 0, None, None
        proxy.rule = self._on_request

    def _on_request(self, request):
        self._requests += "/v1/latents/" in request.path
        if request.command == "DELETE":
            self.audit()
        if self._trap and self._trap(request):
            return HANG_UP
        return self._misdeed

    def audit(self):
        step = chaos.intact_checkpoint(self.output)
        if (step or 0) < (self.newest or 0):
            self.gaps.append(f"step {self.newest} was saved, and then only step {step} was")
        self.newest = step

    def _after_steps(self, steps):
        target = self._requests + 2 * steps
        eventually(lambda: self._requests >= target, seconds=120)

    def _outage(self, misdeed, seconds):
        self._misdeed = misdeed
        time.sleep(seconds)
        self._misdeed = None

    def _kill_at(self, method, victim):
        sprung = threading.Event()

        def trap(request):
            if request.command == method and "/part-" in request.path and not sprung.is_set():
                victim.kill()
                sprung.set()
                return True
            return False

        self._trap = trap
        assert sprung.wait(120)

    def harass(self):
        """Commits faults until one must end the attempt, and returns the verdict that is due."""
        while self.faults and (self.newest or 0) < STEPS - 50:
            self._after_steps(self._chance.randint(5, 12))
            fault, victim = self.faults.popleft(), self._chance.randrange(2)
            self.done[fault] += 1
            first = self.done[fault] == 1
            if fault in OUTAGES:
                # Once for a whole minute, which is several times the watchdog's patience.
                self._outage(OUTAGES[fault], 60 if chaos.LONG and first and fault == "store down" else 2)
                continue
            if fault == "terminate":
                process_with("JOB_COMPLETION_INDEX", victim, "vft_trainer.supervisor").terminate()
                self._outage(HANG_UP, 33 if first else 0)  # A save that outlasts torchrun's own 30 s.
            elif fault in {"kill mid-upload", "kill mid-prune"}:
                self._kill_at(*(("PUT", rank(victim)) if fault == "kill mid-upload" else ("DELETE", rank(0))))
            else:
                rank(victim).send_signal(
                    {"freeze": signal.SIGSTOP, "abort": signal.SIGABRT}.get(fault, signal.SIGKILL)
                )
            return FATAL[fault]
        return Verdict.COMPLETE


@pytest.mark.parametrize("degree", [1, 2], ids=["an example each", "context parallel"])
def test_every_run_ends_with_the_uninterrupted_runs_weights(
    s3_job, proxy, toy_model, s3, tmp_path, capfd, degree
):
    job = s3_job.but(
        model={"source": s3.put_folder(toy_model(dropout=0.1), f"{s3.new_bucket()}/model")},
        train={"steps": STEPS, "globalBatchSize": 2 // degree, "warmupSteps": 50, "captionDropout": 0.2},
        # A rank may be frozen before its first step, where the limit for starting applies.
        compute={"nodes": 2, "stallTimeoutSeconds": 12, "startupTimeoutSeconds": 90, "diskCacheGigabytes": 0},
        checkpoints={"everySteps": 5, "keepLast": 1},
    )
    expected = job.run().weights()
    machine, kinds = Machine([], tmp_path, tmp_path), [*FATAL, *OUTAGES]
    saboteur = Saboteur(proxy, None, chaos.schedule(kinds, chaos.FAULTS or len(kinds)))

    for number in itertools.count(1):
        run = job.elsewhere(str(number)).prepare()
        saboteur.output, saboteur.newest, outcome = run.output, None, None
        while not outcome or outcome.verdict is not Verdict.COMPLETE:
            with ThreadPoolExecutor() as pool:
                due = pool.submit(saboteur.harass)
                spec = run.but(storage={"endpoint": proxy.endpoint}).spec
                outcome = first_cause(machine.run(Stage.TRAIN, spec, Plan()))
            log = capfd.readouterr().err
            assert outcome.verdict is due.result(), log
            saboteur.audit()
            assert not saboteur.gaps
            if outcome.verdict is Verdict.HUNG:
                assert "most recent call first" in log
            if outcome.verdict is Verdict.INTERRUPTED:
                assert saboteur.newest == outcome.progress.done
        torch.testing.assert_close(run.weights(), expected, atol=0, rtol=0)
        assert len(list(run.output.list("checkpoints"))) == 4
        assert [step.step for step in history.load_metrics(run.output)] == list(range(STEPS + 1))
        if not saboteur.faults:
            break
    print(f"\n{number} runs came through {saboteur.done.total()} faults: {dict(saboteur.done)}")
