"""Imports the trainer into the caller's process."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from pydantic import ValidationError

from vft.common import pod_environment, scratch
from vft.common.errors import ExplainedError, UserError, describe
from vft.launch.local import require_trainer


@contextlib.contextmanager
def trainer_loaded() -> Iterator[None]:
    """Imports the trainer's libraries, with the settings that they read from the environment as they start.

    The environment is put back afterwards, so that a run which the caller starts next does not inherit it.
    """
    require_trainer()
    from vft_trainer.supervisor.environment import with_library_defaults

    before = dict(os.environ)
    ours = with_library_defaults(pod_environment.cpu_count()) | {"DS_ACCELERATOR": "cpu"}
    os.environ.update(ours)
    try:
        with explained():
            from vft_trainer.runtime.library_logging import hide_progress_bars

            hide_progress_bars()
            yield
    finally:
        for name in ours.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns an invalid argument and a full scratch disk into errors of one sentence."""
    try:
        yield
    except ValidationError as error:
        raise UserError(describe(error)) from error
    except ExplainedError:
        raise
    except Exception as error:
        if scratch.is_full(error):
            raise UserError(scratch.full_message(tempfile.gettempdir())) from error
        raise
