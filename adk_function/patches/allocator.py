"""Keep freed memory for the next request, instead of returning it to the kernel.

By default, glibc releases the buffers of a large body after each request, and the next one then
spends a third of its CPU time on page faults.
"""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MAX_RETAINED_BYTES = 64 * 2**20
MAX_HEAP_BUFFER_BYTES = 32 * 2**20
"""This is the highest value that glibc's adaptive threshold reaches by itself."""


def retain_freed_memory() -> bool:
    """Raise glibc's thresholds, unless the environment tunes it. Return whether they were set."""
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if is_tuned or platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(
        mallopt(M_MMAP_THRESHOLD, MAX_HEAP_BUFFER_BYTES)
        and mallopt(M_TRIM_THRESHOLD, MAX_RETAINED_BYTES)
    )
