"""Training methods of the tests' own, which ask more of the engine than plain fine-tuning does."""

from dataclasses import replace

from vft_trainer.engine.method import Losses, Phase
from vft_trainer.engine.model import ModelPlan
from vft_trainer.methods.noising import Noiser, denoising_loss


def distance(one, other):
    return (one.float() - other.float()).square().flatten(1).mean(dim=1)


class _TestMethod:
    def __init__(self, family, train):
        self._family, self._train = family, train
        self._noiser = Noiser(family, train)

    def roles(self):
        return self._family.roles

    def evaluate(self, models, views):
        return {views["whole"].levels[0]: Losses(denoising_loss(models["student"], views["whole"]))}


class Anchored(_TestMethod):
    """Makes two passes of different sizes, whose losses multiply, and one without the adapter."""

    def models(self):
        plan = ModelPlan(self._family, self._train)
        return {"student": plan, "base": replace(plan, kind="frozen")}

    def prepare(self, example, randomness):
        frames = self._family.geometry.patch[0]
        start = replace(example, mean=example.mean[:, :frames], std=example.std[:, :frames])
        return {
            "whole": self._noiser.view(example, randomness),
            "start": self._noiser.view(start, randomness),
        }

    def phases(self, step):
        return [Phase("student", ("whole", "start"), self._loss)]

    def _loss(self, models, views):
        whole, start = denoising_loss(models["student"], views["whole"]), views["start"]
        tuned, base = (models[name].predict(start.inputs).target for name in ("student", "base"))
        return Losses(whole * distance(tuned, start.target) + 10 * distance(tuned, base))


class Alternating(_TestMethod):
    """Has two adapters on one base, which learn from each other. In odd steps the critic does so twice."""

    def models(self):
        train = self._train
        own = train.but(
            lora=train.lora.but(rank=2), learning_rate=train.learning_rate / 2, seed=train.seed + 1
        )
        return {"student": ModelPlan(self._family, train), "critic": ModelPlan(self._family, own, "trained")}

    def prepare(self, example, randomness):
        return {name: self._noiser.view(example, randomness) for name in ("whole", "again")}

    def phases(self, step):
        def phase(model, other, name):
            def loss(models, views):
                own, theirs = (models[each].predict(views[name].inputs).target for each in (model, other))
                return Losses(distance(own, views[name].target) + 10 * distance(own, theirs))

            return Phase(model, (name,), loss)

        critic = [phase("critic", "student", name) for name in ("whole", "again")[: 1 + step % 2]]
        return [*critic, phase("student", "critic", "whole")]


class Wasteful(Anchored):
    """Forgets that a pass which the loss does not use must be made without gradients."""

    def _loss(self, models, views):
        models["student"].predict(views["start"].inputs)
        return Losses(denoising_loss(models["student"], views["whole"]))
