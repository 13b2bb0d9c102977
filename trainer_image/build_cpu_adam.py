"""Compiles DeepSpeed's CPU Adam into this environment as `vft_cpu_adam`, where the trainer looks for it.

DeepSpeed's own prebuild (DS_BUILD_CPU_ADAM=1) does not suit an image. It compiles with -march=native,
which crashes on a node whose processor lacks an instruction of the build machine's, and the result is
ignored unless the build machine had the same accelerator as the node. Checked against DeepSpeed 0.20.3.
"""

import os
import shutil
import sysconfig
import tempfile

from deepspeed.ops.op_builder.cpu import CPUAdamBuilder


class PortableBuilder(CPUAdamBuilder):  # type: ignore[misc]
    NAME = "vft_cpu_adam"

    def cpu_arch(self) -> str:
        return "-march=x86-64-v3"

    def simd_width(self) -> str:
        return "-D__AVX256__"


with tempfile.TemporaryDirectory() as workshop:
    os.environ["TORCH_EXTENSIONS_DIR"] = workshop
    shutil.copy(PortableBuilder().jit_load().__file__, sysconfig.get_path("platlib"))
