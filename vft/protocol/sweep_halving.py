"""Ranks a sweep's trials, and says which of those that wait at a rung may go on."""

from collections.abc import Sequence

from vft.protocol.sweep_status import Trial, TrialState


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """The trials that have a loss and may win, from the best: the finished ones, and then rung by rung."""

    def place(trial: Trial) -> tuple[bool, int, float | None]:
        is_finished = trial.state is TrialState.FINISHED
        return not is_finished, 0 if is_finished else -len(trial.rung_losses), trial.held_out_loss

    return sorted(
        (trial for trial in trials if trial.held_out_loss is not None and not trial.is_out), key=place
    )


def is_at_its_rung(trial: Trial) -> bool:
    return len(trial.rung_losses) > trial.rung


def promotions(trials: Sequence[Trial], factor: int) -> list[int]:
    """The indices of the trials that may go on: those of the lowest rung first, and there the best first."""
    waiting = {trial.rung for trial in trials if trial.state is TrialState.PAUSED and is_at_its_rung(trial)}
    return [index for rung in sorted(waiting) for index in _promotions_from(rung, trials, factor)]


def _promotions_from(rung: int, trials: Sequence[Trial], factor: int) -> list[int]:
    """The best of those that have arrived go on, without waiting for the rest.

    A place that was given early may have gone to the wrong trial. A better one still gets its own, but only
    once it is sure of it. Otherwise trials that arrive from the worst to the best would nearly all go on.
    """
    losses = {
        index: loss for index, trial in enumerate(trials) if (loss := _loss_at(rung, trial)) is not None
    }
    arrived = len(losses) + sum(trial.is_out and trial.rung >= rung for trial in trials)  # Those come last.
    coming = sum(trial.state is TrialState.RUNNING and len(trial.rung_losses) <= rung for trial in trials)
    places = arrived // factor
    is_place_free = sum(trials[index].rung > rung for index in losses) < places
    sure_places = max((arrived + coming) // factor, 1) - coming  # The best goes on even from a rung of two.
    best = sorted(losses, key=losses.__getitem__)[: max(places if is_place_free else 0, sure_places)]
    return [
        index for index in best if trials[index].state is TrialState.PAUSED and trials[index].rung == rung
    ]


def _loss_at(rung: int, trial: Trial) -> float | None:
    """A run that has ended before the rung competes there with its last loss."""
    if trial.is_out:
        return None
    if rung < len(trial.rung_losses):
        return trial.rung_losses[rung]
    return trial.held_out_loss if trial.state is TrialState.FINISHED else None
