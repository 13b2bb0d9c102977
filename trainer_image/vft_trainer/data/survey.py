"""Looks at every clip's header and caption, and gives it a bucket and its cache keys."""

import logging

from vft.errors import UserError
from vft.runfiles import Problem, Run
from vft.store import Missing
from vft_trainer.data import sidecars, video
from vft_trainer.data.accounting import NO_FILE, account_for
from vft_trainer.data.buckets import choose_bucket
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.samples import Sample
from vft_trainer.data.video import Rejected
from vft_trainer.pod import Pod
from vft_trainer.prefetch import prefetched

log = logging.getLogger(__name__)

_CLIPS_AT_ONCE = 16


def survey(run: Run, pod: Pod) -> list[Sample]:
    data, keys = run.spec.data, CacheKeys(run)
    store = pod.store(data.source)
    ours = f"{pod.output.url()}/"  # The output may lie among the clips.
    clips = sidecars.pair_up(entry for entry in store.list() if not store.url(entry.key).startswith(ours))
    if not clips:
        kinds = ", ".join(sorted(video.EXTENSIONS))
        raise UserError(f"data.source {store.url()} does not exist or holds no clips ({kinds})")

    def examine(clip: sidecars.Clip) -> Sample | Problem:
        path = clip.video.key
        if (legible := path.encode(errors="backslashreplace").decode()) != path:
            return Problem(path=legible, reason="has a name that is not UTF-8; rename it")
        try:
            identity = clip.video.identity or store.identity(path)
            with store.open(path) as file:
                bucket = choose_bucket(video.probe(file), data.buckets, data.fps)
            caption = sidecars.read_caption(store, clip)
        except Missing:
            return Problem(path=path, reason=NO_FILE)
        except (Rejected, UserError) as error:
            return Problem(path=path, reason=str(error))
        shape = (bucket.frames, bucket.height, bucket.width)
        return Sample(path, identity, caption, *shape, keys.latent(identity, bucket), keys.text(caption))

    findings = []
    for finding in prefetched(examine, clips, ahead=_CLIPS_AT_ONCE):
        findings.append(finding)
        pod.report(len(findings), len(clips), unit="clips")
    problems = [finding for finding in findings if isinstance(finding, Problem)]
    report = account_for(len(clips), problems, data, pod.output)
    log.info("Using %d of %d clips", report.used, report.listed)
    return [finding for finding in findings if isinstance(finding, Sample)]
