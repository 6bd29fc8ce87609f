// Puts a matrix into the panels that formats.h describes, and reads weights back out of them.
#pragma once

#include "formats.h"
#include "kernel.h"

static_assert(PANEL == SUB_GROUP);

// A file's blocks are not aligned, so the units are copied out of them as bytes.
template <class Unit> INLINE void spread_field(uint8_t *to, const uint8_t *row, size_t size) {
  for (size_t i = 0; i < size / sizeof(Unit); i++) {
    Unit unit;
    __builtin_memcpy(&unit, row + i * sizeof unit, sizeof unit);
    ((Unit *)to)[i * PANEL + lane()] = unit;
  }
}

// In place, through one panel of space for each work-group, so that a full device needs no second copy of a tensor.
// Sub-groups take turns at the blocks.
KERNEL(interleave, Interleave) {
  size_t block_bytes = 0, blocks = width_of(&op->matrix) / op->block;
  for (uint32_t field = 0; field < op->fields_length; field++) block_bytes += op->fields[field];
  size_t row_bytes = blocks * block_bytes, panels = groups_of(PANEL, op->matrix.shape[1] * op->matrix.shape[2]);
  uint8_t *stored = (uint8_t *)own_space(worker), *row = stored + lane() * row_bytes;
  for (size_t index = worker->index; index < panels; index += item().get_group_range(1)) {
    uint8_t *panel = worker->team->buffers[op->matrix.buffer] + index * row_bytes * PANEL;
    for (size_t i = member(); i < row_bytes * PANEL / 4; i += WORK_GROUP)
      ((uint32_t *)stored)[i] = ((uint32_t *)panel)[i];
    sycl::group_barrier(work_group());
    for (size_t block = sub_group().get_group_linear_id(); block < blocks; block += SUB_GROUPS) {
      for (size_t field = 0, at = block * block_bytes; field < op->fields_length; at += op->fields[field++]) {
        uint32_t size = op->fields[field];
        if (size % 4 == 0) spread_field<uint32_t>(panel + at * PANEL, row + at, size);
        else if (size % 2 == 0) spread_field<uint16_t>(panel + at * PANEL, row + at, size);
        else spread_field<uint8_t>(panel + at * PANEL, row + at, size);
      }
    }
    sycl::group_barrier(work_group());
  }
}

// One panel of a matrix.
struct Panel {
  const uint8_t *matrix;
  size_t index;
  uint32_t type, width;

  bool is_float() const { return type == F32 || type == F16 || type == BF16; }
  float number(size_t row, size_t i) const { return load_as(type, matrix, (index * width + i) * PANEL + row); }
  const uint8_t *start(Format format) const { return matrix + index * panel_bytes(format, width); }
};

INLINE Panel panel_of(const Worker *worker, const View &matrix, size_t index) {
  return {worker->team->buffers[matrix.buffer], index, matrix.type, width_of(&matrix)};
}

INLINE float quant_of(const Slice &slice, uint32_t i) {
  return (float)(int32_t)(slice.quants[i / 4] >> i % 4 * 8 & 0xff);
}

// With a scale and an offset for each half, whatever the format's span.
INLINE Slice halved_slice(Format format, const Panel &panel, uint32_t row, uint32_t at) {
  Slice out = decode(format, panel.start(format), row, at);
  if (format.span == SLICE) out.scale[1] = out.scale[0], out.offset[1] = out.offset[0];
  return out;
}

INLINE Slice any_slice(const Panel &panel, uint32_t row, uint32_t at) {
  switch (panel.type) {
#define X(name, ID, ...) case ID: return halved_slice({ID, __VA_ARGS__}, panel, row, at);
    QUANTIZED(X)
#undef X
    default: __builtin_unreachable();
  }
}

INLINE float weight_of(const Slice &slice, uint32_t i) {
  return sycl::fma(slice.scale[i / (SLICE / 2)], quant_of(slice, i), slice.offset[i / (SLICE / 2)]);
}

// A sub-group owns a slice. Its work-items all decode it, and each keeps two weights.
KERNEL(get_rows, GetRows) {
  uint32_t id = *(uint32_t *)element(worker, &op->index, grid_row() * op->index.strides[3]), rows = op->table.shape[2];
  id = op->cyclic ? id % rows : least(id, rows - 1);
  Panel panel = panel_of(worker, op->table, id / PANEL);
  float *y = line(worker, op->y);
  size_t first = worker->index * SLICE;
  if (panel.is_float()) {
    for (size_t i = first + lane(); i < least(first + SLICE, panel.width); i += SUB_GROUP)
      y[i] = panel.number(id % PANEL, i);
    return;
  }
  Slice slice = any_slice(panel, id % PANEL, worker->index);
  for (size_t i = lane(); i < SLICE; i += SUB_GROUP) y[first + i] = weight_of(slice, i);
}
