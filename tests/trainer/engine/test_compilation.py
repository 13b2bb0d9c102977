"""Compiled blocks give the plain result, fall back when they must, and are not compiled twice."""

import diffusers
import pytest
import torch

from tests.harness.commands import in_new_process
from tests.harness.footage import plain, write_clip
from tests.harness.reference import CPU, parts_of, untrained
from vft.runs import paths
from vft.store import open_store
from vft_trainer.cache.entries import read_entry
from vft_trainer.engine.batch import blank_view
from vft_trainer.engine.fast_paths.compiler import compiled_region
from vft_trainer.engine.fast_paths.compiler_cache import CompilerCache
from vft_trainer.engine.fast_paths.selector import FastPathSelector, Workload
from vft_trainer.engine.fast_paths.vae import FastVae
from vft_trainer.engine.recompute import Recomputation
from vft_trainer.engine.recompute_plan import RecomputePlan
from vft_trainer.families.wan import Wan
from vft_trainer.methods.noising import denoising_loss

pytestmark = pytest.mark.slow


@pytest.fixture
def inductor(monkeypatch):
    """In Inductor's place, a compiler that changes nothing, and fails where the test says."""
    from torch._dynamo.backends.common import aot_autograd

    class Compiler:
        fails_on = staticmethod(lambda direction: False)

        def compiler_for(self, direction):
            def compile_graph(graph, _):
                if self.fails_on(direction):
                    raise ValueError(f"no kernel for this {direction} pass")
                return torch._functorch.aot_autograd.make_boxed_func(graph.forward)

            return compile_graph

    compiler = Compiler()
    backend = aot_autograd(
        fw_compiler=compiler.compiler_for("forward"), bw_compiler=compiler.compiler_for("backward")
    )
    monkeypatch.setattr(torch._TorchCompileInductorWrapper, "__call__", lambda _, *args, **__: backend(*args))
    yield compiler
    torch.compiler.reset()


class Block(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.dropout(x.sin() * x, 0.5).exp()


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("level", ["none", "all"])
def test_a_later_compilation_that_fails_leaves_the_step_right(inductor, caplog, level, direction):
    blocks = [Block(), Block()]
    recomputation = Recomputation([blocks], RecomputePlan(level))

    def gradient(length):
        torch.manual_seed(0)
        x = torch.linspace(0, 1, length, requires_grad=True)
        first = blocks[0](x)
        inductor.fails_on = lambda each: length == 9 and each == direction
        return torch.autograd.grad(blocks[1](first.view(-1, 3) if length == 9 else first).sum(), x)

    expected = gradient(9)
    recomputation.compiled = True
    inductor.fails_on = lambda _: False
    gradient(4)
    assert recomputation.compiled
    torch.testing.assert_close(gradient(9), expected)
    assert not recomputation.compiled
    assert "the denoiser falls back to eager mode" in caplog.text


def test_a_vae_that_fails_to_compile_a_second_bucket_encodes_it_plainly(
    job_for, clips, tmp_path, inductor, caplog
):
    write_clip(clips / "wide.mp4", plain((1, 2, 3), width=64))
    shapes = [{"frames": 1, "height": 32, "width": width} for width in (32, 64)]
    job = job_for("Wan 2.1").but(data={"buckets": shapes}).prepare()
    compiled = job.elsewhere("compiled").but(
        train={"compile": "always"}, storage={"cache": str(tmp_path / "other")}
    )
    inductor.fails_on = lambda _: "Using vaeCompilation: blocks" in caplog.text
    with caplog.at_level("INFO"):
        compiled.prepare()
    assert "the VAE falls back to eager mode" in caplog.text
    for example in job.examples():
        torch.testing.assert_close(
            *(read_entry(each.cache, example.target.key)[0] for each in (compiled, job))
        )


def test_only_a_cache_with_the_runs_own_signature_is_loaded(tmp_path, monkeypatch):
    output, loaded = open_store(str(tmp_path)), []
    monkeypatch.setattr(torch.compiler, "save_cache_artifacts", lambda: (b"code", None))
    monkeypatch.setattr(torch.compiler, "load_cache_artifacts", loaded.append)
    writer = CompilerCache(output, "train-0", "ours", saves=True)
    writer.save_if_grown()
    assert not list(output.list())
    monkeypatch.setitem(torch._dynamo.utils.counters["stats"], "unique_graphs", -1)
    writer.save_if_grown()
    (file,) = output.list()
    assert b"ours" not in output.read(file.key)
    for key in ("theirs", None, "ours"):
        CompilerCache(output, "train-0", key, saves=False).load()
    output.write(file.key, output.read(file.key) + b"; more code")
    writer.load()
    assert loaded == [b"code"]


def compile_in_a_new_pod(output):
    cache = CompilerCache(open_store(output), "train-0", "uid", saves=True)
    cache.load()
    compiled_region(Block())(torch.ones(4, requires_grad=True)).sum().backward()
    cache.save_if_grown()
    return dict(torch._dynamo.utils.counters["inductor"])


@pytest.mark.release
def test_a_new_pod_finds_what_the_last_one_compiled(tmp_path):
    first, second = (
        in_new_process(
            compile_in_a_new_pod, str(tmp_path), env={"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / pod)}
        )
        for pod in "ab"
    )
    assert (first.get("fxgraph_cache_miss"), second.get("fxgraph_cache_miss")) == (2, None)


@pytest.mark.release
@torch.inference_mode()
def test_wans_vae_compiles_for_clips_of_any_size(toy_folder):
    vae = diffusers.AutoencoderKLWan.from_pretrained(toy_folder("Wan 2.1"), subfolder="vae")
    first, second = torch.rand(1, 3, 9, 32, 32), torch.rand(2, 3, 13, 48, 64)
    expected, selector = vae.encode(second).latent_dist.mean, FastPathSelector(CPU)

    def encode():
        return [vae.encode(first).latent_dist.mean]

    FastVae(vae, Wan.parts.vae.compiled_modules, encode, Workload("", encode)).choose(selector, "always", 1)
    assert selector.chosen["vaeCompilation"] == "blocks"
    torch.testing.assert_close(vae.encode(second).latent_dist.mean, expected)


@pytest.mark.release
def test_compiled_blocks_agree_and_settle_across_buckets(job, toy_model):
    run = parts_of(job.but(model={"source": str(toy_model(dropout=0.1))}).prepare())
    model = untrained(run)
    recomputation = Recomputation([model.blocks], RecomputePlan("exceptAttention"))

    def gradients(width, *, compiled):
        recomputation.compiled = compiled
        torch.manual_seed(0)
        view = blank_view(run.family, run.spec, run.spec.data.buckets[0].but(width=width), 1, CPU)
        view.inputs.noisy.normal_().requires_grad_()
        loss = denoising_loss(model, view).mean()
        return torch.autograd.grad(
            loss, [weight for weight in model.module.parameters() if weight.requires_grad]
        )

    for width in (32, 64):
        torch.testing.assert_close(gradients(width, compiled=True), gradients(width, compiled=False))
    with torch.compiler.set_stance("fail_on_recompile"):
        for width in (32, 96, 64):
            gradients(width, compiled=True)


@pytest.mark.release
def test_a_compiled_run_ends_with_the_plain_runs_weights(job, tmp_path):
    job = job.but(train={"steps": 3, "recompute": "all", "optimizer": {"epsilon": 1e-2}}).run()
    compiled = job.elsewhere("compiled").but(train={"compile": "always"}).run()
    assert compiled.json(paths.RUN)["fastPaths"]["compilation"] == "blocks"
    torch.testing.assert_close(compiled.weights(), job.weights(), atol=1e-6, rtol=0)
