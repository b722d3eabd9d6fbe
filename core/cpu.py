"""What this machine's CPU has in hardware. Only Linux is asked, so elsewhere it seems to have none of this."""

import os
from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo")
BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}


def cpu_has_bfloat16() -> bool:
    """Whether oneDNN's bfloat16 kernels are in use, and run natively."""
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0" and not BFLOAT16_FLAGS.isdisjoint(cpu_flags())


def cpu_has_amx() -> bool:
    """Intel's matrix unit, which multiplies bfloat16 several times as fast as AVX-512 does."""
    return "amx_bf16" in cpu_flags()


def cpu_has_avx512() -> bool:
    return "avx512f" in cpu_flags()


def cpu_stops_at_avx2() -> bool:
    return "avx2" in cpu_flags() and not cpu_has_avx512()


def cpu_flags() -> list[str]:
    if not CPU_INFO.exists():
        return []
    with CPU_INFO.open() as lines:
        return next((line.split() for line in lines if line.startswith("flags")), [])
