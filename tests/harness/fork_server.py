"""Imports the trainer's libraries once, and forks for each command that would take seconds to do so.

None of the product's own modules is imported here, so a command may come from any checkout.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback

from tests.harness import pretend_cuda
from tests.harness.pretend_cuda import settings

_LIBRARIES = ["torch.distributed.run", "deepspeed", "peft", "av", "boto3", "ftfy", "pyarrow.parquet"]
_CLASSES = {
    "diffusers": [
        *("CogVideoXPipeline", "LTXPipeline", "WanPipeline", "WanImageToVideoPipeline"),
        *("QwenImagePipeline", "LongCatImagePipeline", "TextToVideoSDPipeline"),
    ]
}


def _preload():
    if settings.VARIABLE in os.environ:
        pretend_cuda.install()
    for name in _LIBRARIES:
        importlib.import_module(name)
    for library, names in _CLASSES.items():
        for name in names:
            getattr(importlib.import_module(library), name)
    gc.freeze()  # Or each child's collections would copy every page.


def _become(command, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(command["cwd"])
    os.environ.clear()
    os.environ.update(command["env"])
    sys.path[:] = command["path"]
    importlib.invalidate_caches()
    sys.argv = command["argv"][command["argv"].index("-m") + 1 :]


def _exit_code():
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as request:
        if not isinstance(request.code, str):
            return int(request.code or 0)
        print(request.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _serve(client):
    def end_with_client():
        client.recv(1)
        os._exit(1)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    atexit._clear()  # The server's.
    message, streams, *_ = socket.recv_fds(client, 1 << 20, 3)
    _become(json.loads(message), streams)
    client.send(b"%d" % os.getpid())
    threading.Thread(target=end_with_client, daemon=True).start()
    code = _exit_code()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    client.send(b"%d" % code)


def main(listener):
    _preload()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        client, _ = listener.accept()
        if os.fork() == 0:
            try:
                listener.close()
                _serve(client)
            finally:
                os._exit(0)
        client.close()


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
