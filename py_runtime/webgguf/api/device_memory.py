"""How much memory a native device has.

The browser's snapshot imports this module, so what exists only on a desktop is imported where it is used.
"""

from webgguf.engine.plan import Memory
from webgguf.program import Executor


def system_memory() -> Memory:
    import psutil

    memory = psutil.virtual_memory()
    return Memory(memory.total, unified=True, free=memory.available)


def memory_of(executor: Executor) -> Memory | None:
    """None for a graphics card that does not tell."""
    from webgguf.backends.vulkan_memory import card_memory

    card: tuple[int, int, int] | None = getattr(executor, "card", None)
    if card is None:
        return system_memory()
    found = card_memory(*card)
    return Memory(found[0], unified=False, free=found[1]) if found else None
