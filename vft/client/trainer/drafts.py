"""The function that fits a new job to its model and its footage."""

from vft.client.trainer.loading import trainer_loaded
from vft.launch.draft import Draft


def suggest(draft: Draft) -> Draft:
    """The draft with the settings that suit its model and some of its clips."""
    with trainer_loaded():
        from vft_trainer.commands import suggest as command

        return command.run(draft)
