import torch

from vft import stages
from vft.errors import UserError
from vft.spec import Precision
from vft.wording import counted
from vft_trainer.pod import Pod

DTYPES: dict[Precision, torch.dtype] = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def keep_to_one_core() -> None:
    """For a helper thread, which would else start an OpenMP team of its own and slow the main thread's."""
    torch.set_num_threads(1)


def claim_device(pod: Pod) -> torch.device:
    """The worker's own GPU, or the CPU if the spec asks for no GPUs, but never the one for the other."""
    torch.get_num_threads()  # Fixes this thread's count, before a helper changes what new ones get.
    wanted = stages.gpus_per_pod(pod.task.stage, pod.task.spec)
    if not wanted:
        return torch.device("cpu")
    seen = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if seen < wanted:
        cause = (
            "check the node's driver and device plugin" if torch.version.cuda else "this torch has no CUDA"
        )
        raise UserError(
            f"this stage asked for {counted(wanted, 'GPU')} and sees {seen} ({cause});"
            " set compute.gpusPerNode: 0 to train on the CPU"
        )
    torch.cuda.set_device(pod.worker)
    return torch.device("cuda", pod.worker)
