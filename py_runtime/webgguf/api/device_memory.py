"""How much memory a native device has.

The browser's snapshot imports this module, so what exists only on a desktop is imported where it is used.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from webgguf.engine.plan import Memory
from webgguf.program import Executor

CGROUP = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


class _CgroupFiles(NamedTuple):
    limit: str
    usage: str
    prefix: str  # of the counts in memory.stat that take in the groups below


_VERSION_1 = _CgroupFiles("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_VERSION_2 = _CgroupFiles("memory.max", "memory.current", "")


def system_memory() -> Memory:
    import psutil

    memory = psutil.virtual_memory()
    limits = [(memory.total, memory.available), *_cgroup_limits()]
    return Memory(min(size for size, _ in limits), unified=True, free=min(free for _, free in limits))


def _cgroup_limits() -> Iterator[tuple[int, int]]:
    """Each limit over this process, and what is free of it. Cached files give way, so they count as free."""
    for folder, files in _cgroups():
        with suppress(OSError, ValueError):  # with no limit, version 2 says "max" and version 1 a huge number
            limit, used = (int((folder / name).read_text()) for name in (files.limit, files.usage))
            counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            cached = sum(int(counts.get(f"{files.prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
            yield limit, max(0, limit - used + cached)


def _cgroups() -> Iterator[tuple[Path, _CgroupFiles]]:
    """The process's group and those above it. In a container, the root of the mount is the container's group."""
    with suppress(OSError):  # only Linux has them
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                path = Path(group.lstrip("/"))
                for each in path, *path.parents:
                    yield CGROUP / controllers / each, _VERSION_1 if controllers else _VERSION_2


def memory_of(executor: Executor) -> Memory | None:
    """None for a graphics card that does not tell."""
    from webgguf.backends.vulkan_memory import card_memory

    card: tuple[int, int, int] | None = getattr(executor, "card", None)
    if card is None:
        return system_memory()
    found = card_memory(*card)
    return Memory(found[0], unified=False, free=found[1]) if found else None
