// The fused matmul. Activations are normed and quantised once, and threads then take runs of panels.
#pragma once

#include "ops/rows.h"
#include "tile.h"

enum {
  RUNS_A_THREAD = 2,  // at least, so that a slow core's share can go to a fast one
  RUN_PANELS = 8,     // at most, so that a run is still in cache for its next tile
};

// Where the rows' activations wait: all as floats, and then all quantised, a tile after another.
typedef struct {
  float *floats;
  Quantized *quantized;
  uint32_t rows, width;
} Stage;

INLINE Tile tile_of(Stage stage, uint32_t first_row) {
  size_t before = (size_t)first_row * stage.width;
  uint32_t rows = least(TILE, stage.rows - first_row);
  return (Tile){stage.floats + before, stage.quantized + before / SLICE, rows, stage.width};
}

static void stage_row(const Worker *worker, const Project *op, Stage stage, uint32_t row) {
  bool any_float = false, any_quantized = false;
  for (const Part *part = op->parts; part < op->parts + MAX_PARTS && present(&part->weight); part++)
    *(is_float(part->weight.type) ? &any_float : &any_quantized) = true;

  const float *x = row_of(worker, &op->x, row);
  float *floats = stage.floats + (size_t)row * stage.width;
  if (present(&op->norm)) {
    normalize(worker, floats, x, &op->norm, op->epsilon);
    x = floats;
  } else if (any_float) {
    __builtin_memcpy(floats, x, stage.width * sizeof *x);
  }
  if (!any_quantized) return;
  Tile tile = tile_of(stage, row - row % TILE);
  for (uint32_t slice = 0; slice < stage.width / SLICE; slice++)
    quantize((Quantized *)tile.quantized + slice * tile.rows + row % TILE, x + slice * SLICE);
}

static void multiply_part(const Worker *worker, Sums *sums, const Part *part, uint32_t panel, Tile x) {
  multiply(sums, part->weight.type, worker->team->buffers[part->weight.buffer], panel, x);
  if (!present(&part->bias)) return;
  uint32_t outputs = width_of(&part->bias);
  for (uint32_t column = 0, at = panel * PANEL; column < COLUMNS && at < outputs; column++, at += LANES) {
    Floats bias = load_at(part->bias.type, element(worker, &part->bias, 0), at, outputs);
    for (uint32_t row = 0; row < x.rows; row++) sums[row][column] += bias;
  }
}

INLINE uint32_t panels_of(const Part *part) { return groups_of(PANEL, width_of(&part->y)); }

// Panels are numbered through the parts' results in turn.
static void project_panel(const Worker *worker, const Project *op, uint32_t panel, Tile x, uint32_t first_row) {
  const Part *part = op->parts;
  while (panel >= panels_of(part)) panel -= panels_of(part++);
  Sums sums[TILE], ups[TILE];
  multiply_part(worker, sums, part, panel, x);
  if (op->gated) multiply_part(worker, ups, part + 1, panel, x);

  uint32_t outputs = width_of(&part->y);
  for (uint32_t row = 0; row < x.rows; row++) {
    float *y = row_of(worker, &part->y, first_row + row);
    const float *residual = present(&op->residual) ? row_of(worker, &op->residual, first_row + row) : NULL;
    for (uint32_t column = 0, at = panel * PANEL; column < COLUMNS && at < outputs; column++, at += LANES) {
      Floats result = op->gated ? silu(sums[row][column]) * ups[row][column] : sums[row][column];
      store_some(y + at, residual ? result + load_at(F32, residual, at, outputs) : result, outputs - at);
    }
  }
}

static void project(const Worker *worker, const Project *op) {
  uint32_t rows = worker->rows, width = width_of(&op->x);
  // For one row, each thread doing the same work on its own is faster than a barrier.
  float *space = rows == 1 ? own_space(worker) : shared_space(worker);
  Stage stage = {space, (Quantized *)(space + (size_t)rows * width), rows, width};
  if (rows == 1) {
    stage_row(worker, op, stage, 0);
  } else {
    uint32_t threads = worker->team->threads;  // neighbouring rows share cache lines, so they go to one thread
    for (uint32_t row = rows * worker->index / threads; row < rows * (worker->index + 1) / threads; row++)
      stage_row(worker, op, stage, row);
    team_barrier(worker->team);
  }

  uint32_t panels = 0, tiles = groups_of(TILE, rows);
  for (int part = 0; part < MAX_PARTS; part++) panels += panels_of(&op->parts[part]);
  uint32_t runs = least(panels, worker->team->threads * RUNS_A_THREAD);
  if (rows > 1) runs = most(runs, groups_of(RUN_PANELS, panels));
  FOR_SHARE(item, runs * tiles, worker) {
    uint64_t run = item / tiles;
    uint32_t first_row = item % tiles * TILE, end = (uint32_t)(panels * (run + 1) / runs);
    for (uint32_t panel = (uint32_t)(panels * run / runs); panel < end; panel++)
      project_panel(worker, op, panel, tile_of(stage, first_row), first_row);
  }
}
