// Routing tokens to experts, their products, and the weighted sum of those.
#pragma once

#include "ops/project.h"

INLINE float expert_score(const Route *op, float logit) {
  if (op->function == SIGMOID) return sigmoid(splat(logit))[0];
  return op->function == SOFTMAX ? logit : __builtin_sqrtf(softplus(logit));
}

static void choose_experts(const Worker *worker, const Route *op, uint32_t *ids, const float *logits) {
  uint32_t experts = width_of(&op->logits), ranks[MAX_EXPERTS];
  for (uint32_t i = 0; i < experts; i++)
    ranks[i] = rank_of(expert_score(op, logits[i]) + (present(&op->bias) ? number_at(worker, &op->bias, i) : 0));
  for (uint32_t place = 0; place < width_of(&op->ids); place++) {
    uint32_t best = 0;
    for (uint32_t i = 1; i < experts; i++) best = ranks[i] > ranks[best] ? i : best;
    ids[place] = best;
    ranks[best] = 0;
  }
}

static void route(const Worker *worker, const Route *op) {
  uint32_t used = width_of(&op->ids);
  FOR_SHARE(row, worker->rows, worker) {
    float *logits = row_of(worker, &op->logits, row), *y = row_of(worker, &op->y, row);
    uint32_t *ids = row_of(worker, &op->ids, row);
    if (present(&op->table)) {
      size_t token = least(*(uint32_t *)row_of(worker, &op->batch, row), width_of(&op->table) / used - 1);
      const uint32_t *listed = element(worker, &op->table, token * used);
      for (uint32_t i = 0; i < used; i++) ids[i] = least(listed[i], width_of(&op->logits) - 1);
    } else {
      choose_experts(worker, op, ids, logits);
    }
    float top = -INFINITE, total = 1e-20f;
    for (uint32_t i = 0; i < used; i++) top = logits[ids[i]] > top ? logits[ids[i]] : top;
    for (uint32_t i = 0; i < used; i++)
      total += y[i] = op->function == SOFTMAX ? exponential(splat(logits[ids[i]] - top))[0]
                                              : expert_score(op, logits[ids[i]]);
    for (uint32_t i = 0; i < used; i++)
      y[i] *= op->scale / total * (present(&op->scales) ? number_at(worker, &op->scales, ids[i]) : 1);
  }
}

// Products `first` to `end`, in the order of their experts.
typedef struct {
  uint32_t expert, first, end;
} ExpertTile;

// Every thread sorts the products by expert for itself, so an expert's weights are decoded once for a tile of them.
static void project_id(const Worker *worker, const Project *op) {
  const View *stack = &op->parts[0].weight;
  uint32_t experts = stack->shape[1], each = width_of(&op->parts[0].y) / stack->shape[2];
  uint32_t products = worker->rows * each;
  const uint32_t *ids = present(&op->ids) ? element(worker, &op->ids, 0) : NULL;
  uint32_t *starts = own_space(worker), *order = starts + experts + 1, count = 0;
  ExpertTile *tiles = (ExpertTile *)(order + products);

  __builtin_memset(starts, 0, (experts + 1) * sizeof *starts);
  for (uint32_t i = 0; i < products; i++) starts[1 + (ids ? ids[i] : i % each)]++;
  for (uint32_t expert = 0; expert < experts; expert++) {
    uint32_t end = starts[expert + 1] += starts[expert];
    for (uint32_t first = starts[expert]; first < end; first += TILE)
      tiles[count++] = (ExpertTile){expert, first, least(end, first + TILE)};
  }
  for (uint32_t i = 0; i < products; i++) order[starts[ids ? ids[i] : i % each]++] = i;

  Stage stage = stage_in(shared_space(worker), products, width_of(stack), op->passes);
  uint32_t sharing = width_of(&op->x) == stage.width ? each : 1;
  FOR_SHARE(item, count, worker) {
    Tile x = tile_of(stage, tiles[item].first, tiles[item].end);
    for (uint32_t row = 0; row < x.rows; row++) stage_row(worker, op, x, row, order[tiles[item].first + row] / sharing);
  }
  team_barrier(worker->team);

  uint32_t runs = runs_for(worker, op);
  FOR_SHARE(item, count * runs, worker) {
    // Experts differ in their rows, so an even share is some panels of each.
    ExpertTile tile = tiles[EVEN_SHARES ? item % count : item / runs];
    uint32_t run = EVEN_SHARES ? item / count : item % runs;
    project_run(worker, op, tile.expert, run, runs, tile_of(stage, tile.first, tile.end), order + tile.first);
  }
}

static void mix(const Worker *worker, const Mix *op) {
  uint32_t width = width_of(&op->y);
  FOR_SHARE(row, worker->rows, worker) {
    float *x = row_of(worker, &op->x, row), *weights = row_of(worker, &op->weights, row);
    float *y = row_of(worker, &op->y, row);
    __builtin_memset(y, 0, width * sizeof *y);
    if (present(&op->residual)) accumulate(y, row_of(worker, &op->residual, row), 1, width);
    for (uint32_t i = 0; i < width_of(&op->weights); i++) accumulate(y, x + i * width, weights[i], width);
  }
}
