"""Plans the analyzing and the captioning that a scan has found it needs."""

import logging
import math

from vft.common.formatting import counted, duration
from vft.protocol.stages import Plan
from vft.runs import paths
from vft.runs.pinned_model import PinnedFiles
from vft.spec.resolved import ResolvedSpec
from vft_trainer.cache.analyses import FilesToAnalyze
from vft_trainer.cache.keys import generated_caption_key
from vft_trainer.models.captioner import mirror_captioner
from vft_trainer.outputs.example_list import as_parquet
from vft_trainer.outputs.work_lists import refuse_to_prepare_again
from vft_trainer.planning import needs
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.scanning.preparation import Preparation

log = logging.getLogger(__name__)

_SECONDS_WORTH_A_POD = 300
_WINDOWS_WORTH_A_POD = 32


def plan_preparation(
    spec: ResolvedSpec, captioner: PinnedFiles | None, lacking: Preparation, workspace: Workspace
) -> Plan | None:
    """Writes the list of work for the stage that comes first. None if nothing is lacking."""
    compute = spec.compute
    windows = {
        generated_caption_key(captioner, spec.data, example.target): example
        for example in lacking.examples_to_caption
    }
    if not (lacking.files_to_analyze or windows):
        return None
    output, cache = map(workspace.open_store, (spec.storage.output, spec.storage.cache))
    refuse_to_prepare_again(output, cache, lacking.files_to_analyze.keys() | windows.keys())
    if files := sorted(lacking.files_to_analyze.values(), key=lambda file: -(file.info.seconds or 0)):
        seconds = sum(file.info.seconds or 1 for file in files)
        log.info("%s, of %s in all, must be analyzed", counted(len(files), "file"), duration(seconds))
        output.write(paths.TO_ANALYZE, FilesToAnalyze(files=files).model_dump_json().encode())
        return Plan(
            analyze_pods=min(math.ceil(seconds / _SECONDS_WORTH_A_POD), len(files), compute.analysis_pods)
        )
    log.info("%s must be captioned", counted(len(windows), "window"))
    mirror_captioner(captioner, spec.data, cache, workspace.scratch)
    with as_parquet(list(windows.values())) as file:
        output.upload(paths.TO_CAPTION, file)
    pods = min(math.ceil(len(windows) / _WINDOWS_WORTH_A_POD), compute.ranks)
    return Plan(caption_pods=pods, caption=needs.to_caption(captioner, spec.compute))
