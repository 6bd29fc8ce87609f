// Records dispatches into a compute pass. From Python that takes longer than a small model's dispatches run.
// The host hands over webgpu.h's functions, so nothing here links against it.
#include <stddef.h>
#include <stdint.h>

typedef struct {
  void (*set_pipeline)(void *pass, void *pipeline);
  void (*set_bind_group)(void *pass, uint32_t index, void *group, size_t offset_count, const uint32_t *offsets);
  void (*dispatch)(void *pass, uint32_t x, uint32_t y, uint32_t z);
} Wgpu;

// A row of the table that webgguf/backends/gpu/executor.py makes.
typedef struct {
  uint64_t pipeline, bindings, x, y, rows_per_group;
} Step;

void record_dispatches(const Wgpu *wgpu, void *pass, const Step *steps, uint32_t count, uint32_t rows,
                       uint32_t repeat) {
  for (; repeat; repeat--) {
    for (const Step *step = steps; step < steps + count; step++) {
      uint32_t each = (uint32_t)step->rows_per_group;
      wgpu->set_pipeline(pass, (void *)(uintptr_t)step->pipeline);
      wgpu->set_bind_group(pass, 0, (void *)(uintptr_t)step->bindings, 0, NULL);
      wgpu->dispatch(pass, (uint32_t)step->x, (uint32_t)step->y, each ? (rows + each - 1) / each : 1);
    }
  }
}
