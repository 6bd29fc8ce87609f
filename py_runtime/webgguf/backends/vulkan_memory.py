"""How much memory a graphics card has, which wgpu does not tell. It is asked of the Vulkan loader."""

import ctypes
import struct
import sys

LOADER = "vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1"
VERSION_1_1 = (1 << 22) | (1 << 12)
APPLICATION_INFO, INSTANCE_CREATE_INFO, MEMORY_PROPERTIES_2, MEMORY_BUDGET = 0, 1, 1000059006, 1000237000
DEVICE_LOCAL = 1
HEAP_COUNT_AT, HEAPS_AT = 16 + 260, 16 + 264  # in VkPhysicalDeviceMemoryProperties2


def card_memory(vendor: int, device: int, nth: int) -> tuple[int, int] | None:
    """The size of the `nth` card with those PCI ids, and how much of it is free; None if Vulkan does not know it."""
    try:
        vulkan = ctypes.CDLL(LOADER)
    except OSError:
        return None
    application = _struct("I4xPPI4xPII", APPLICATION_INFO, 0, 0, 0, 0, 0, VERSION_1_1)
    request = _struct("I4xPI4xP32x", INSTANCE_CREATE_INFO, 0, 0, ctypes.addressof(application))
    instance, count, cards = ctypes.c_void_p(), ctypes.c_uint32(64), (ctypes.c_void_p * 64)()
    if vulkan.vkCreateInstance(request, None, ctypes.byref(instance)):
        return None
    try:
        vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), cards)
        alike = [card for card in map(ctypes.c_void_p, cards[: count.value]) if _ids(vulkan, card) == (vendor, device)]
        return _largest_heap(vulkan, alike[nth]) if nth < len(alike) else None
    finally:
        vulkan.vkDestroyInstance(instance, None)


def _struct(layout: str, *fields: int) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(struct.pack(layout, *fields), 1024)


def _ids(vulkan: ctypes.CDLL, card: ctypes.c_void_p) -> tuple[int, ...]:
    properties = _struct("")
    vulkan.vkGetPhysicalDeviceProperties(card, properties)
    return struct.unpack_from("8xII", properties)


def _largest_heap(vulkan: ctypes.CDLL, card: ctypes.c_void_p) -> tuple[int, int]:
    budget = _struct("I", MEMORY_BUDGET)
    properties = _struct("I4xP", MEMORY_PROPERTIES_2, ctypes.addressof(budget))
    vulkan.vkGetPhysicalDeviceMemoryProperties2(card, properties)
    (count,) = struct.unpack_from("I", properties, HEAP_COUNT_AT)
    heaps = []
    for heap in range(count):
        size, flags = struct.unpack_from("QI", properties, HEAPS_AT + 16 * heap)
        (free,) = struct.unpack_from("Q", budget, 16 + 8 * heap)  # 0 from a driver that keeps no budget
        if flags & DEVICE_LOCAL:
            heaps.append((size, free or size))
    return max(heaps)
