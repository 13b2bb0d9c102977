"""Runs a scan with no more imported than a pod's worker has, and prints its peak memory in MB."""

import sys

from benchmarks.peak import peak_bytes
from vft.protocol.stages import StageRequest, Verdict
from vft_trainer.stages.pod import Pod
from vft_trainer.stages.worker import import_sparingly, run_stage

if __name__ == "__main__":
    outcome = run_stage(Pod(StageRequest.model_validate_json(sys.argv[1]), 0), import_sparingly)
    assert outcome.verdict is Verdict.COMPLETE, outcome.message
    print(peak_bytes() // 10**6)
