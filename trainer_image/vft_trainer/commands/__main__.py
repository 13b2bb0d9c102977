"""`python -m vft_trainer.commands NAME JSON`, which the `vft` command becomes once it has parsed its own."""

import importlib
import json
import os
import sys
import tempfile

from pydantic import ValidationError, validate_call

from vft.common import pod_environment, scratch
from vft.common.errors import ExplainedError, describe
from vft.common.logs import log_to_stderr
from vft_trainer.supervisor.environment import with_library_defaults

if __name__ == "__main__":
    log_to_stderr()
    name, arguments = sys.argv[1:]
    os.environ.update(with_library_defaults(pod_environment.cpu_count()))
    try:
        from vft_trainer.runtime.library_logging import (
            hide_progress_bars,  # Only now, since it imports torch.
        )

        hide_progress_bars()
        validate_call(importlib.import_module(f"{__package__}.{name}").run)(**json.loads(arguments))
    except BrokenPipeError:  # As after `| head`.
        os._exit(1)
    except ExplainedError as error:
        sys.exit(f"error: {error}")
    except ValidationError as error:
        sys.exit(f"error: {describe(error)}")
    except KeyboardInterrupt:
        sys.exit("Stopped.")
    except Exception as error:
        if not scratch.is_full(error):
            raise
        sys.exit(f"error: {scratch.full_message(tempfile.gettempdir())}")
