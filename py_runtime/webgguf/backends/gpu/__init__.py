"""The `vulkan`, `metal` and `d3d12` back ends: one executor over webgpu.h, from wgpu or from Dawn."""
