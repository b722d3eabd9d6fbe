"""What glibc's allocator does with freed memory. With another C library, these do nothing."""

import ctypes
import functools
import platform

# The parameters of `mallopt`, as in glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_TOP_PAD = -2
M_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    """By default glibc hands large tensors back to the kernel, which must then zero their pages anew at every step."""
    if glibc := _glibc():
        for parameter, size in ((M_MMAP_THRESHOLD, 2**25), (M_TRIM_THRESHOLD, 2**30), (M_TOP_PAD, 2**26)):
            glibc.mallopt(parameter, size)


def release_freed_memory() -> None:
    """Hands back the holes in the heap. Tensors seldom fill them: each asks for a little more, to be aligned."""
    if glibc := _glibc():
        glibc.malloc_trim(0)


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
