// Rope, with the per-head norms and the cache writes if they were fused into it. A thread owns a row.
#pragma once

#include "ops/rows.h"

typedef struct {
  float sines[MAX_HEAD_DIM / 2], cosines[MAX_HEAD_DIM / 2];
} Angles;

static void find_angles(const Worker *worker, const Rope *op, Angles *restrict angles, uint32_t position) {
  uint32_t pairs = width_of(&op->turns);
  float turns[MAX_HEAD_DIM / 2];
  for (uint32_t i = 0; i < pairs; i += LANES) {
    Floats each = load_at(op->turns.type, element(worker, &op->turns, 0), i, pairs);
    if (present(&op->factors)) each /= load_at(op->factors.type, element(worker, &op->factors, 0), i, pairs);
    store(turns + i, each);
  }
  float sine_scale = op->backwards ? -op->magnitude : op->magnitude;
  for (uint32_t i = 0; i < pairs; i++) {
    angles->sines[i] = sine_scale * sine_of_turns((double)position * turns[i]);
    angles->cosines[i] = op->magnitude * sine_of_turns((double)position * turns[i] + 0.25);
  }
}

INLINE void turn_pairs(float *y, const Angles *restrict angles, size_t pairs, size_t step, size_t gap) {
  for (size_t i = 0; i < pairs; i++) {
    float a = y[i * step], b = y[i * step + gap];
    y[i * step] = a * angles->cosines[i] - b * angles->sines[i];
    y[i * step + gap] = b * angles->cosines[i] + a * angles->sines[i];
  }
}

static void turn_head(const Worker *worker, const Rope *op, float *y, const float *x, const View *weight,
                      const Angles *angles) {
  uint32_t pairs = width_of(&op->turns);
  if (present(weight)) normalize(worker, y, x, weight, op->epsilon);
  else __builtin_memcpy(y, x, op->head_dim * sizeof *x);
  if (op->adjacent) turn_pairs(y + op->start, angles, pairs, 2, 1);
  else turn_pairs(y + op->start, angles, pairs, 1, pairs);
}

static void rope(const Worker *worker, const Rope *op) {
  uint32_t head = op->head_dim;
  FOR_SHARE(index, worker->rows, worker) {
    const Row *row = row_of(worker, &op->batch, index);
    Angles angles;
    find_angles(worker, op, &angles, row->position);
    float *x = row_of(worker, &op->x, index), *y = row_of(worker, &op->y, index);
    for (uint32_t at = 0; at < width_of(&op->x); at += head)
      turn_head(worker, op, y + at, x + at, &op->x_norm, &angles);

    if (!present(&op->keys) || row->cell >= op->keys.shape[2]) continue;
    float *k = row_of(worker, &op->k, index), *v = row_of(worker, &op->v, index), key[MAX_HEAD_DIM];
    for (uint32_t kv = 0; kv < op->keys.shape[1]; kv++) {
      turn_head(worker, op, key, k + kv * head, &op->k_norm, &angles);
      store_as(op->keys.type, cell_of(worker, &op->keys, kv, row->cell), key, head, true);
      store_as(op->values.type, cell_of(worker, &op->values, kv, row->cell), v + kv * head, head, true);
    }
  }
}
