"""Captions this pod's share of the windows that have none."""

from vft.runs import paths
from vft_trainer.cache.keys import generated_caption_key
from vft_trainer.outputs.work_lists import note_prepared
from vft_trainer.preparing.captioning import caption_examples
from vft_trainer.stages.gpu import device_of
from vft_trainer.stages.pod import Pod


def run(pod: Pod) -> None:
    mine = pod.examples(paths.TO_CAPTION)[pod.index :: pod.request.pods]
    caption_examples(pod.run.spec, pod.run.captioner, mine, pod.shared_workspace, device_of(pod))
    if pod.index == 0:
        note_prepared(pod.output, generated_caption_key(pod.run.captioner, pod.run.spec.data, mine[0].target))
