"""Analyzes files, a few at a time, and puts each result into the cache as it comes."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from vft.common import pod_environment
from vft.spec.resolved import ResolvedSpec
from vft_trainer.cache.analyses import Analyses, FileToAnalyze
from vft_trainer.data.set_readers import SetReaders
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.runtime.workspace import Workspace


def analyze_files(spec: ResolvedSpec, files: Sequence[FileToAnalyze], workspace: Workspace) -> None:
    """Passes over those that the cache has by now."""
    data = spec.data
    analyses = Analyses(workspace.open_store(spec.storage.cache), data)
    readers = SetReaders(data, workspace.open_store)

    def analyze(file: FileToAnalyze) -> bool:
        if analyses.find(file.media):
            return False
        reader, stored = readers.locate(data.all_sets[file.set_index], file.media)
        try:
            analyses.add(file.media, reader.analyze(stored, file.info))
        except Rejected as rejection:
            analyses.add(file.media, rejection)
        return True

    saved = 0
    pool = ThreadPoolExecutor(pod_environment.cpu_count() + 1)
    try:
        with workspace.progress.keep_alive():  # A decoder has a time limit of its own.
            workspace.progress.count(0, len(files), "files analyzed")
            futures = [pool.submit(analyze, file) for file in files]
            for done, future in enumerate(as_completed(futures), start=1):
                saved += future.result()
                workspace.progress.count(done, len(files), "files analyzed", saved=saved)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
