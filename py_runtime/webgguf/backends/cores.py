"""How many threads this process can keep busy."""

import os
from contextlib import suppress
from math import ceil
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
# The files that hold a quota and its period, in each version of cgroups.
QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def usable_cores() -> int:
    """The physical cores, or fewer if the process's affinity or its container's quota allows fewer."""
    counts = psutil.cpu_count(logical=False), os.cpu_count(), _affinity(), _quota()
    return min((count for count in counts if count), default=1)


def _affinity() -> int | None:
    process = psutil.Process()
    return len(process.cpu_affinity() or ()) if hasattr(process, "cpu_affinity") else None  # macOS has none


def _quota() -> int | None:
    for names in QUOTA_FILES:
        with suppress(OSError, ValueError):  # with no quota, one version says "max" and the other -1
            quota, period = map(int, " ".join((CGROUP / name).read_text() for name in names).split())
            if quota > 0 and period > 0:
                return ceil(quota / period)
    return None
