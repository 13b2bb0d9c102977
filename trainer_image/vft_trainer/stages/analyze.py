"""Finds the shots of this pod's share of the files, and measures them. It needs no GPU."""

from vft.runs import paths, record_files
from vft_trainer.cache.analyses import FilesToAnalyze
from vft_trainer.cache.keys import analysis_key
from vft_trainer.outputs.work_lists import note_prepared
from vft_trainer.preparing.analyzing import analyze_files
from vft_trainer.stages.pod import Pod


def run(pod: Pod) -> None:
    files = record_files.load(pod.output, paths.TO_ANALYZE, FilesToAnalyze).files
    analyze_files(pod.run.spec, files[pod.index :: pod.request.pods], pod.workspace)
    if pod.index == 0:
        note_prepared(pod.output, analysis_key(files[0].media, pod.run.spec.data.fps))
