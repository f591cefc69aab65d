import os
import platform
import subprocess
import sys

import pytest

# In a process of its own, since the setting lasts.
STEPS = """
import resource, sys
from dbench.networks.allocator import keep_freed_memory

def step():
    return len([bytearray(b"x") * 2**21 for _ in range(20)])

if sys.argv[1] == "keep":
    keep_freed_memory()
step()
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(5):
    step()
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_later_steps_fault_no_pages_in():
    # These would tune or replace the allocator in both processes.
    tuning = ("MALLOC_", "GLIBC_TUNABLES", "LD_PRELOAD")
    plain = {name: value for name, value in os.environ.items() if not name.startswith(tuning)}
    kept, default = (
        int(subprocess.check_output([sys.executable, "-c", STEPS, how], env=plain)) for how in ("keep", "no")
    )
    assert kept < default / 10
