"""What the model card of a distilled student says about its noise levels and its guidance."""

from typing import Any

from vft.common.formatting import counted
from vft.spec.rendering import Rendering
from vft_trainer.families import Family


def use_noise_levels(pipeline: Any, levels: list[float]) -> None:
    """Has the pipeline take Euler steps from exactly these levels. Its own scheduler would choose others."""
    import diffusers

    class Scheduler(diffusers.FlowMatchEulerDiscreteScheduler):  # type: ignore[misc]
        def set_timesteps(
            self, steps: Any = None, device: Any = None, sigmas: Any = None, timesteps: Any = None, **_: Any
        ) -> None:
            super().set_timesteps(sigmas=levels, device=device)

    pipeline.scheduler = Scheduler()


def student_lines(sigmas: list[float], family: Family) -> list[str]:
    """Python that expects `pipeline` and `settings`, and makes them sample as the student was trained to."""
    lines = [f"{use_noise_levels.__name__}(pipeline, {sigmas!r})"]
    settings: dict[str, Any] = {"num_inference_steps": len(sigmas)}
    if "guider" in family.pipeline.others:
        lines.append("pipeline.guider = pipeline.guider.new(guidance_scale=1)")
    else:
        unguided = family.export.guide(None, Rendering.model_validate({"guidanceScale": 1}))
        settings |= {name: value for name, value in unguided.items() if value is not None}
    return [*lines, f"settings |= {settings!r}"]


def comfyui_advice(sigmas: list[float], family: Family) -> str:
    levels = ", ".join(f"{level:g}" for level in (*sigmas, 0))
    advice = f"Use SamplerCustom with `euler` and a `cfg` of 1, and give it `{levels}` from ManualSigmas."
    if len(family.experts) > 1:
        count = sum(level >= family.experts[0].noise.levels[0] for level in sigmas)
        advice += f" The high-noise expert takes {counted(count, 'step')}, so set SplitSigmas to {count}."
    return advice
