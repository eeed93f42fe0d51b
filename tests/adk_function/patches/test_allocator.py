import platform
import sys

import pytest

from adk_function.patches.allocator import retain_freed_memory
from tests.adk_function.support.install import run_command

SOURCE = """
import resource, runpy
runpy.run_path("adk_function/patches/allocator.py")["retain_freed_memory"]()
for _ in range(3):
    fault_count = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    buffers = [b"a" * 2**20 for _ in range(20)]
    del buffers
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - fault_count)
"""


@pytest.mark.subprocess
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")
def test_freed_buffers_are_reused_unless_the_environment_tunes_glibc():
    fault_count = int(run_command(sys.executable, "-c", SOURCE))
    tuned_fault_count = int(run_command(sys.executable, "-c", SOURCE, MALLOC_PERTURB_="0"))
    assert fault_count < 100 < tuned_fault_count


def test_other_c_libraries_are_left_unchanged(monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("musl", "1.2"))
    assert not retain_freed_memory()
