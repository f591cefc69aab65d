"""Memory that one training step frees, kept for the next."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_LARGEST_REUSED = 32 * 2**20  # the most that older versions of glibc accept
_MOST_KEPT = 256 * 2**20


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, which then faults them in page by page.

    This holds for the whole process and changes no result. With another C library it does nothing.
    """
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        library.mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
