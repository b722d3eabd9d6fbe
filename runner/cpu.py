"""What this machine's CPU has in hardware."""

import os
from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo")
BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}


def cpu_has_bfloat16() -> bool:
    """Whether oneDNN's bfloat16 kernels are in use, and run natively. Only Linux on x86 is asked."""
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0" or not CPU_INFO.exists():
        return False
    return not BFLOAT16_FLAGS.isdisjoint(CPU_INFO.read_text().split())
