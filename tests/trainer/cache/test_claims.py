import collections
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.footage import plain, write_clip
from vft.protocol.stages import Stage, Verdict
from vft.runs.cache import LISTS
from vft_trainer.cache import claims
from vft_trainer.cache.claims import Claims
from vft_trainer.encoding.encoders import Encoders
from vft_trainer.encoding.example_reader import ExampleReader


@pytest.fixture
def decoded(monkeypatch):
    targets, target = [], ExampleReader.target
    monkeypatch.setattr(
        ExampleReader, "target", lambda self, each: targets.append(each) or target(self, each)
    )
    return targets


def test_runs_that_start_together_on_a_cold_cache_encode_each_clip_once(s3_job, clips, decoded, monkeypatch):
    for number in range(10):
        write_clip(clips / f"{number}.mp4", plain((20 * number, 0, 0)))
    job = s3_job.but(data={"source": str(clips), "fallbackCaption": "plain"})
    sweep = [job.elsewhere(name).run(until=Stage.ENCODE) for name in "abc"]
    lock, load = threading.Lock(), Encoders._pipeline

    def one_at_a_time(*arguments):  # diffusers cannot load on several threads.
        with lock:
            return load(*arguments)

    monkeypatch.setattr(Encoders, "_pipeline", one_at_a_time)
    with ThreadPoolExecutor() as pods:
        assert {each.verdict for each in pods.map(lambda run: run.stage(Stage.ENCODE), sweep)} == {
            Verdict.COMPLETE
        }
    assert list(collections.Counter(each.path for each in decoded).values()) == [1] * 12
    assert {each.stage(Stage.SEAL).verdict for each in sweep} == {Verdict.COMPLETE}
    assert not any(entry.key.endswith(".claim") for entry in sweep[0].cache.list(LISTS))


@pytest.mark.parametrize(("owner", "patience"), [("another run", 0), ("itself", 3600)])
def test_the_claims_of_a_killed_pod_lose_nothing(job, decoded, monkeypatch, owner, patience):
    monkeypatch.setattr(claims, "_PATIENCE_SECONDS", patience)
    job.run(until=Stage.ENCODE)
    killed = Claims(job.cache, job.json("run.json")["id"] if owner == "itself" else owner)
    assert all(killed.take(example.latent_keys) for example in job.scan_dataset()[0])
    assert job.stage(Stage.ENCODE).verdict is job.stage(Stage.SEAL).verdict is Verdict.COMPLETE
    assert len(decoded) == 2
