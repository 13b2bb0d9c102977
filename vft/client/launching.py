"""Starts a job, on a cluster or on this machine."""

from vft.client.job import JobLike, as_job
from vft.client.run_handle import RunHandle
from vft.launch.cluster import Resource
from vft.launch.local import run_locally
from vft.launch.local_sweep import run_sweep_locally
from vft.launch.locate import starting_at


def submit(job: JobLike, *, namespace: str | None = None, endpoint: str | None = None) -> RunHandle:
    """Applies the job with kubectl, and returns at once.

    A job that the cluster already has is left as it is, and a changed one edits its run. The namespace is
    the job's own or else kubectl's, unless one is given. `endpoint` is the store's URL as seen from here.
    """
    job = as_job(job)
    return RunHandle(Resource(job.name, namespace).apply(job.as_yaml()), endpoint=endpoint)


def run_here(job: JobLike) -> RunHandle:
    """Runs the job on this machine, and returns once it is complete. The stages log to standard error.

    In the main thread, Ctrl-C or SIGTERM saves a checkpoint and raises `Interrupted`. The same call then
    continues the run. A sweep logs what becomes of its trials, whose own logs are only in their outputs.
    """
    job = as_job(job)
    if sweep := job.sweep:
        run_sweep_locally(sweep, folder=job.folder)
    else:
        run_locally(job.spec, folder=job.folder)
    return RunHandle(starting_at(job.spec.storage, job.folder))
