"""Kills a whole job at a chosen write, so that a test can die in the same place every time."""

import itertools
import os
import signal
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

from tests.harness.commands import in_new_process
from tests.harness.jobs import Job
from vft.launch.machine import free_port
from vft.store.folder import FolderStore
from vft_trainer.runtime import torchrun
from vft_trainer.stages.pod import Pod
from vft_trainer.stages.worker import run_stage


def attempt_until_killed(job, *, under, writes):
    """Runs the job's stages in one process, which dies after so many writes `under` a folder."""
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    rank = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "OMP_NUM_THREADS": "1"}
    with tempfile.NamedTemporaryFile() as last_words:
        try:
            in_new_process(
                _attempt, job.folder, job.settings, under, writes, last_words.name, env=rendezvous | rank
            )
        except subprocess.CalledProcessError:
            assert last_words.read(), "it crashed by itself"


def _attempt(folder, settings, under, writes, last_words):
    count = itertools.count(1)

    def dying(change):
        def change_and_die(store, key, *arguments):
            result = change(store, key, *arguments)
            if store.url(key).startswith(under) and next(count) == writes:
                Path(last_words).write_text(key)
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return change_and_die

    for name in ("write", "create", "upload", "delete"):
        setattr(FolderStore, name, dying(getattr(FolderStore, name)))
    _rendezvous = torchrun.listen_on_loopback(int(os.environ["MASTER_PORT"]))
    here = SimpleNamespace(train=lambda request, _: run_stage(Pod(request, 0)))
    Job(folder, settings, lambda size: here).attempt()
