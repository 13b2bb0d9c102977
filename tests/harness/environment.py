"""Importing this keeps every library away from the real Hub, a metadata service and a user's accounts."""

import json
import os
import tempfile

import vft_trainer  # noqa: F401 (it keeps bitsandbytes from the Hub, in fork servers too)
from vft.launch.machine import free_port

CREDENTIALS = {"AWS_ACCESS_KEY_ID": "test-access-key", "AWS_SECRET_ACCESS_KEY": "test-secret-key"}

_HUB = {
    name: value
    for name, value in os.environ.items()
    if name.startswith(("HF_HUB_", "HF_HOME", "HF_ENDPOINT"))
}
REAL_HUB = json.loads(os.environ.setdefault("VFT_TEST_REAL_HUB", json.dumps(_HUB)))
"""The settings that were there at first, for the one download of real weights. Children inherit them."""
_HOME = tempfile.TemporaryDirectory()

for name in [name for name in os.environ if name.startswith(("AWS_", "HF_", "WANDB_"))]:
    del os.environ[name]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Hundreds of processes would each compile the product.
os.environ |= CREDENTIALS | {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "DO_NOT_TRACK": "1",
    "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
    "HF_HOME": _HOME.name,
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",
    "SE_AVOID_STATS": "true",
    "WANDB_BASE_URL": f"http://127.0.0.1:{free_port()}",
    "WANDB_ERROR_REPORTING": "false",
    **{f"WANDB_{kind}_DIR": _HOME.name for kind in ("CACHE", "CONFIG", "DATA")},
}
