"""The time from a rank's death to the gang's next step, in place and in new pods.

The second has only the back-off and the start-up. A cluster adds the queue, the pods and the download.
"""

import time

from benchmarks.rows import Row
from tests.harness.jobs import Job
from tests.harness.processes import eventually
from tests.harness.supervisors import Supervisors
from vft.protocol.restart_policy import BACK_OFF
from vft_trainer.commands.toy.clips import moving_shapes, write_dataset
from vft_trainer.commands.toy.model import toy_pipeline


def measure(folder):
    toy_pipeline().save_pretrained(folder / "model")
    write_dataset(folder / "clips", moving_shapes())
    settings = {
        "model": {"source": str(folder / "model")},
        "data": {"source": str(folder / "clips")},
        "train": {"steps": 10**6, "lora": {"rank": 4}, "precision": "fp32"},
        "compute": {"nodes": 2, "gpusPerNode": 0},
        "checkpoints": {"everySteps": 20},
        "storage": {"output": str(folder / "output")},
    }
    job = Job(folder, settings, None).prepare()
    with Supervisors(job, is_warm=False) as gang:
        since = _crash(gang)
        eventually(lambda: (restart := gang.progress().restart) and not restart.is_under_way)
        in_place = time.monotonic() - since
    with Supervisors(job, is_warm=False, peers=()) as gang:
        since = _crash(gang)
        gang.outcomes()
    time.sleep(BACK_OFF.total_seconds())
    with Supervisors(job, is_warm=False, peers=()) as gang:
        eventually(lambda: gang.progress().done)
        anew = time.monotonic() - since
    detail = f"{in_place:.1f} s against {anew:.1f} s"
    yield Row("From a crash to the next step, in place over anew", in_place / anew, "x", detail, at_most=0.5)


def _crash(gang):
    eventually(lambda: gang.progress().saved)
    gang.rank(1).kill()
    return time.monotonic()
