// The fused matmul. Activations are normed and quantised once, and threads then take runs of panels.
#pragma once

#include "ops/rows.h"
#include "tile.h"

enum {
  RUNS_A_THREAD = 2,  // at least, so that a slow core's share can go to a fast one
  RUN_PANELS = 8,     // at most, so that a run is still in cache for its next tile
};

// Where the rows' activations wait: all as floats, then all quantised, a tile after another, and then their remainders.
typedef struct {
  float *floats;
  Quantized *quantized;
  uint8_t *remainders;
  uint32_t width, passes;
} Stage;

INLINE Stage stage_in(float *space, uint32_t rows, uint32_t width, uint32_t passes) {
  Quantized *quantized = (Quantized *)(space + (size_t)rows * width);
  return (Stage){space, quantized, (uint8_t *)(quantized + (size_t)rows * (width / SLICE) * passes), width, passes};
}

// The rows from `first` on, up to `end` or to a tile's worth.
INLINE Tile tile_of(Stage stage, uint32_t first, uint32_t end) {
  size_t before = (size_t)first * stage.width;
  uint8_t *remainders = stage.remainders + first * remainders_bytes(stage.width);
  uint32_t rows = least(TILE, end - first);
  Quantized *quantized = stage.quantized + before / SLICE * stage.passes;
  return (Tile){stage.floats + before, quantized, remainders, rows, stage.width, stage.passes};
}

static void stage_row(const Worker *worker, const Project *op, Tile tile, uint32_t row, size_t input) {
  bool any_float = false, any_quantized = false;
  for (const Part *part = op->parts; part < op->parts + MAX_PARTS && present(&part->weight); part++)
    *(is_float(part->weight.type) ? &any_float : &any_quantized) = true;

  const float *x = element(worker, &op->x, input * tile.width);
  float *floats = tile.floats + (size_t)row * tile.width;
  if (present(&op->norm)) {
    normalize(worker, floats, x, &op->norm, op->epsilon);
    x = floats;
  } else if (any_float) {
    __builtin_memcpy(floats, x, tile.width * sizeof *x);
  }
  if (any_quantized) quantize_row(tile, row, x);
}

static void multiply_part(const Worker *worker, Sums *sums, const Part *part, uint32_t expert, uint32_t panel, Tile x) {
  uint32_t biases = width_of(&part->bias), scales = width_of(&part->tensor_scale);  // 0 if it is absent
  Sums bias;
  for (uint32_t column = 0, at = panel * PANEL; column < COLUMNS; column++, at += LANES) {
    bias[column] = at < biases ? load_at(part->bias.type, element(worker, &part->bias, 0), at, biases) : splat(0);
    for (uint32_t row = 0; row < x.rows; row++) sums[row][column] = scales ? splat(0) : bias[column];
  }
  multiply(sums, part->weight.type, worker->team->buffers[part->weight.buffer], panel, x);
  if (!scales) return;
  float scale = number_at(worker, &part->tensor_scale, expert % scales);
  for (uint32_t row = 0; row < x.rows; row++)
    for (uint32_t column = 0; column < COLUMNS; column++) sums[row][column] = sums[row][column] * scale + bias[column];
}

// Adds an adapter's term, if the part has one.
static void adapt_part(const Worker *worker, Sums *sums, const Part *part, uint32_t panel, uint32_t rows,
                       const uint32_t *results) {
  uint32_t outputs = part->weight.shape[2];
  for (uint32_t j = 0; j < width_of(&part->low); j++) {
    const void *ups = element(worker, &part->up, (size_t)j * outputs);
    for (uint32_t column = 0, at = panel * PANEL; column < COLUMNS && at < outputs; column++, at += LANES) {
      Floats up = load_at(part->up.type, ups, at, outputs);
      for (uint32_t row = 0; row < rows; row++) {
        const float *low = row_of(worker, &part->low, results[row]);
        sums[row][column] = multiply_add(splat(low[j]), up, sums[row][column]);
      }
    }
  }
}

INLINE uint32_t panels_of(const Part *part) { return present(&part->y) ? groups_of(PANEL, part->weight.shape[2]) : 0; }

INLINE uint32_t all_panels(const Project *op) {
  uint32_t panels = 0;
  for (int part = 0; part < MAX_PARTS; part++) panels += panels_of(&op->parts[part]);
  return panels;
}

// Panels are numbered through the parts' results in turn. Row `i` of the tile makes row `results[i]` of the result.
static void project_panel(const Worker *worker, const Project *op, uint32_t expert, uint32_t panel, Tile x,
                          const uint32_t *results) {
  const Part *part = op->parts;
  while (panel >= panels_of(part)) panel -= panels_of(part++);
  Sums sums[TILE], ups[TILE];
  uint32_t outputs = part->weight.shape[2], in_stack = expert * panels_of(part) + panel;
  // Each row's results are a line of their own, which another core may hold. This makes MiniLM a fifth faster.
  for (uint32_t row = 0; row < x.rows; row++) {
    size_t at = (size_t)results[row] * outputs + panel * PANEL;
    __builtin_prefetch((float *)element(worker, &part->y, 0) + at, 1);
    if (present(&op->residual)) __builtin_prefetch((float *)element(worker, &op->residual, 0) + at);
  }
  multiply_part(worker, sums, part, expert, in_stack, x);
  bool gated = op->function && present(&part[1].weight);
  if (gated) multiply_part(worker, ups, part + 1, expert, in_stack, x);
  adapt_part(worker, sums, part, panel, x.rows, results);
  if (gated) adapt_part(worker, ups, part + 1, panel, x.rows, results);

  for (uint32_t row = 0; row < x.rows; row++) {
    float *y = element(worker, &part->y, (size_t)results[row] * outputs);
    const float *residual = present(&op->residual) ? row_of(worker, &op->residual, results[row]) : NULL;
    for (uint32_t column = 0, at = panel * PANEL; column < COLUMNS && at < outputs; column++, at += LANES) {
      Floats result = sums[row][column];
      if (op->function) result = combine(op->function, op->limit, result, gated ? ups[row][column] : splat(1));
      store_some(y + at, residual ? result + load_at(F32, residual, at, outputs) : result, outputs - at);
    }
    if (!present(&op->gains)) continue;
    const float *gains = row_of(worker, &op->gains, results[row]);
    for (uint32_t at = panel * PANEL; at < least(outputs, (panel + 1) * PANEL); at++)
      y[at] *= gains[at % width_of(&op->gains)];
  }
}

// Run `run` of `runs` equal runs of the panels.
static void project_run(const Worker *worker, const Project *op, uint32_t expert, uint64_t run, uint32_t runs, Tile x,
                        const uint32_t *results) {
  uint32_t panels = all_panels(op), end = (uint32_t)(panels * (run + 1) / runs);
  for (uint32_t panel = (uint32_t)(panels * run / runs); panel < end; panel++)
    project_panel(worker, op, expert, panel, x, results);
}

INLINE uint32_t runs_for(const Worker *worker, const Project *op) {
  uint32_t panels = all_panels(op), runs = least(panels, worker->team->threads * RUNS_A_THREAD);
  if (EVEN_SHARES) return panels;
  return worker->rows > 1 ? most(runs, groups_of(RUN_PANELS, panels)) : runs;
}

static void project(const Worker *worker, const Project *op) {
  uint32_t rows = worker->rows, width = width_of(&op->x);
  // For one row, each thread doing the same work on its own is faster than a barrier.
  Stage stage = stage_in(rows == 1 ? own_space(worker) : shared_space(worker), rows, width, op->passes);
  if (rows == 1) {
    stage_row(worker, op, tile_of(stage, 0, 1), 0, 0);
  } else {
    uint32_t threads = worker->team->threads;  // neighbouring rows share cache lines, so they go to one thread
    for (uint32_t row = rows * worker->index / threads; row < rows * (worker->index + 1) / threads; row++)
      stage_row(worker, op, tile_of(stage, row - row % TILE, rows), row % TILE, row);
    team_barrier(worker->team);
  }

  uint32_t runs = runs_for(worker, op), tiles = groups_of(TILE, rows), results[TILE];
  FOR_SHARE(item, runs * tiles, worker) {
    uint32_t first = item % tiles * TILE;
    for (uint32_t row = 0; row < TILE; row++) results[row] = first + row;
    project_run(worker, op, 0, item / tiles, runs, tile_of(stage, first, rows), results);
  }
}
