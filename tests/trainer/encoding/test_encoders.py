"""The encoders give the plain result, and wait for nothing."""

import contextlib
import threading

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tests.harness.footage import plain, write_clip
from tests.harness.tiers import quick_only
from tests.harness.toys import ONE_OF_EACH, TOYS
from vft.protocol.stages import Stage, Verdict
from vft.runs import paths
from vft_trainer.cache.entries import read_entry
from vft_trainer.encoding import encoders
from vft_trainer.engine.fast_paths import causal_vae
from vft_trainer.families.encoders import Vae


def vae_calls(monkeypatch):
    """For each call of a VAE: the batch's size, and whether its first convolution is channels-last."""
    seen, encode = [], Vae.encode

    def noting(part, vae, pixels):
        weight = next(each for each in vae.encoder.parameters() if each.dim() > 3)
        seen.append((len(pixels), weight.stride(1) == 1))
        return encode(part, vae, pixels)

    monkeypatch.setattr(Vae, "encode", noting)
    return seen


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", quick_only([*ONE_OF_EACH, "Wan 2.1 I2V"], ["CogVideoX 1.5", "HunyuanVideo 1.5", "Wan 2.1 I2V"])
)
def test_batched_and_channels_last_entries_equal_the_plain_ones(job_for, tmp_path, monkeypatch, name):
    with monkeypatch.context() as patch:
        calls = vae_calls(patch)
        fast = job_for(name).prepare()
    assert (2, True) in calls
    monkeypatch.setattr(encoders, "_MOST_CAPTIONS", 1)
    monkeypatch.setattr(encoders, "_MOST_CLIPS", 1)
    monkeypatch.setattr(encoders.FastVae, "choose", lambda *_: None)
    slow = fast.elsewhere("plain").but(storage={"cache": str(tmp_path / "plain")}).prepare()
    chosen = fast.json(paths.RUN)["fastPaths"]
    expected = [
        "on",
        "on" if name.startswith(("Wan", "Qwen", "CogVideoX", "LTX")) and "-2" not in name else None,
    ]
    assert [chosen.get(path) for path in ("vaeChannelsLast", "vaeCausalConvolutions")] == expected, (
        "none fell back"
    )
    for key in (key for example in fast.examples() for key in (example.target.key, example.text_key)):
        torch.testing.assert_close(
            *(read_entry(job.cache, key)[0] for job in (fast, slow)), atol=5e-4, rtol=0
        )


@pytest.mark.parametrize(
    ("name", "frames"),
    [
        *(("CogVideoX 5B", frames) for frames in (1, 2, 5, 9, 16, 25)),
        *(("LTX", frames) for frames in (1, 9, 17)),
        ("LTX 0.9.5", 9),
    ],
)
@torch.inference_mode()
def test_lean_layers_give_the_stock_latent_for_any_length(name, frames):
    vae = TOYS[name].build().vae.double()
    pixels = torch.rand(2, 3, frames, 32, 64, dtype=torch.float64)
    with FlopCounterMode(display=False) as stock:
        expected = vae.encode(pixels).latent_dist.parameters
    causal_vae.switch(vae, on=True)
    with FlopCounterMode(display=False) as lean:
        torch.testing.assert_close(vae.encode(pixels).latent_dist.parameters, expected)
    assert lean.get_total_flops() < (0.5 if frames == 1 else 1) * stock.get_total_flops()


@pytest.mark.slow
def test_the_encoder_does_not_wait_for_an_upload(s3_job, s3, proxy, clips, monkeypatch):
    monkeypatch.setattr(encoders, "_MOST_CLIPS", 1)
    for shade in range(4):
        write_clip(clips / f"{shade}.mp4", plain((shade * 60, 0, 0)))
    job = s3_job.but(data={"source": s3.put_folder(clips, f"{s3.new_bucket()}/clips")}).run(
        until=Stage.ENCODE
    )
    together, arrived = threading.Barrier(6), []

    def hold_until_all_are_encoded(request):
        if request.command == "PUT" and "/latents/" in request.path:
            with contextlib.suppress(threading.BrokenBarrierError):
                arrived.append(together.wait(30))

    proxy.rule = hold_until_all_are_encoded
    assert job.but(storage={"endpoint": proxy.endpoint}).stage(Stage.ENCODE).verdict is Verdict.COMPLETE
    assert sorted(arrived) == list(range(6))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@torch.inference_mode()
def test_the_lean_norm_of_ltx_gives_the_stock_bits_and_leaves_its_input(dtype):
    vae = TOYS["LTX"].build().vae
    states = (300 * torch.randn(2, 8, 3, 4, 5)).to(dtype).movedim(1, -1)
    given, expected = states.clone(), vae.encoder.norm_out(states)
    causal_vae.switch(vae, on=True)
    torch.testing.assert_close(vae.encoder.norm_out(states), expected, atol=0, rtol=0)
    assert torch.equal(states, given)
