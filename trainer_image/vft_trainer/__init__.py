"""Everything that runs in a stage's pod: the supervisor, and the stages that it starts."""

import logging
import os

# On a CPU with AVX-512, importing bitsandbytes would fetch code from the Hub and run it, for 4-bit weights
# that nothing here has. peft and diffusers import it by themselves, so this must come before all else.
os.environ.setdefault("LOCAL_KERNELS", f"kernels-community/quantization-bitsandbytes={os.devnull}")
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
