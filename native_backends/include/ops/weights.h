// Puts a matrix into the panels that formats.h describes, and reads rows back out of them.
#pragma once

#include "tile.h"

INLINE void spread_field(uint8_t *restrict to, const uint8_t *restrict from, size_t row_bytes, uint32_t size,
                         uint32_t unit) {
  for (uint32_t at = 0; at < size; at += unit)
    for (uint32_t row = 0; row < PANEL; row++)
      __builtin_memcpy(to + at * PANEL + row * unit, from + row * row_bytes + at, unit);
}

// In place, since a panel takes the same bytes as its rows did in the file.
static void interleave(const Worker *worker, const Interleave *op) {
  size_t block_bytes = 0;
  for (uint32_t field = 0; field < op->fields_length; field++) block_bytes += op->fields[field];
  size_t row_bytes = width_of(&op->matrix) / op->block * block_bytes;
  uint8_t *rows = own_space(worker);
  FOR_SHARE(index, groups_of(PANEL, op->matrix.shape[1] * op->matrix.shape[2]), worker) {
    uint8_t *panel = worker->team->buffers[op->matrix.buffer] + index * row_bytes * PANEL;
    __builtin_memcpy(rows, panel, row_bytes * PANEL);
    for (size_t at = 0; at < row_bytes;) {
      for (uint32_t field = 0; field < op->fields_length; at += op->fields[field++]) {
        uint32_t size = op->fields[field];
        if (size % 4 == 0) spread_field(panel + at * PANEL, rows + at, row_bytes, size, 4);
        else if (size % 2 == 0) spread_field(panel + at * PANEL, rows + at, row_bytes, size, 2);
        else spread_field(panel + at * PANEL, rows + at, row_bytes, size, 1);
      }
    }
  }
}

// A lookup reads one row a token, so all formats share its loop, which keeps the core small and quick to build.
typedef Slice Decoder(const uint8_t *panel, uint32_t lane, uint32_t slice);

#define X(name, ...)                                                            \
  static Slice slice_##name(const uint8_t *panel, uint32_t lane, uint32_t at) { \
    return decode((Format){__VA_ARGS__}, panel, lane, at);                      \
  }
QUANTIZED(X)
#undef X

__attribute__((noinline)) static void dequantize_row(float *y, Format format, Decoder *decoder, const uint8_t *matrix,
                                                     uint32_t row, uint32_t width) {
  const uint8_t *panel = matrix + row / PANEL * panel_bytes(format, width);
  uint32_t lane = row % LANES;
  for (uint32_t slice = 0; slice < width / SLICE; slice++) {
    Slice w = decoder(panel, row % PANEL - lane, slice);
    for (uint32_t i = 0; i < SLICE; i++) {
      float quant = (float)(w.quants[i / 4][lane] >> i % 4 * 8 & 0xff);
      *y++ = w.scale[i >= format.span][lane] * quant + w.offset[i >= format.span][lane];
    }
  }
}

static void get_rows(const Worker *worker, const GetRows *op) {
  const uint8_t *matrix = worker->team->buffers[op->table.buffer];
  uint32_t width = width_of(&op->table), type = op->table.type;
  FOR_SHARE(row, worker->rows, worker) {
    float *y = row_of(worker, &op->y, row);
    uint32_t id = *(uint32_t *)element(worker, &op->index, row * op->index.strides[3]), rows = op->table.shape[2];
    id = op->cyclic ? id % rows : least(id, rows - 1);
    switch (type) {
#define X(name, ID, ...) case ID: dequantize_row(y, (Format){ID, __VA_ARGS__}, slice_##name, matrix, id, width); break;
      QUANTIZED(X)
#undef X
      default:
        for (size_t i = 0, first = (size_t)(id / PANEL) * width; i < width; i++)
          y[i] = load_as(type, matrix + ((first + i) * PANEL + id % PANEL - id % LANES) * size_of(type))[id % LANES];
    }
  }
}
