// Rope, with the per-head norms and the cache writes if they were fused into it. A sub-group owns a head: first those
// of the queries, and then those of the cache.
#pragma once

#include "kernel.h"

// What is left of a product after its whole turns. The fma recovers its rounding, so late positions lose nothing.
INLINE float part_of_turn(float position, float turns) {
  float product = position * turns;
  return sycl::fma(position, turns, -sycl::rint(product));
}

INLINE void turn_head(const Worker *worker, const Rope *op, uint32_t type, void *y, const float *x,
                      const View &weight) {
  uint32_t pairs = width_of(&op->turns), position = line<Row>(worker, op->batch)->position;
  float scale = present(&weight) ? inverse_rms(sub_group(), x, op->head_dim, op->epsilon) : 1;
  auto normed = [&](size_t i) { return present(&weight) ? x[i] * scale * number_at(worker, weight, i) : x[i]; };
  for (uint32_t i = lane(); i < op->head_dim; i += SUB_GROUP)
    if (i < op->start || i >= op->start + 2 * pairs) store_as(type, y, i, normed(i), true);
  for (uint32_t pair = lane(); pair < pairs; pair += SUB_GROUP) {
    float turns = number_at(worker, op->turns, pair);
    if (present(&op->factors)) turns /= number_at(worker, op->factors, pair);
    float half_turns = (op->backwards ? -2 : 2) * part_of_turn((float)position, turns);
    float sine = op->magnitude * sycl::sinpi(half_turns), cosine = op->magnitude * sycl::cospi(half_turns);
    uint32_t first = op->start + (op->adjacent ? 2 * pair : pair), second = first + (op->adjacent ? 1 : pairs);
    float a = normed(first), b = normed(second);
    store_as(type, y, first, a * cosine - b * sine, true);
    store_as(type, y, second, b * cosine + a * sine, true);
  }
}

KERNEL(rope, Rope) {
  size_t head = op->head_dim, heads = width_of(&op->x) / head, cell = line<Row>(worker, op->batch)->cell;
  if (worker->index < heads) {
    size_t at = worker->index * head;
    turn_head(worker, op, F32, line(worker, op->y) + at, line(worker, op->x) + at, op->x_norm);
  } else if (cell < op->keys.shape[2]) {
    size_t kv = worker->index - heads;
    void *key = cell_of(worker, &op->keys, kv, cell);
    turn_head(worker, op, op->keys.type, key, line(worker, op->k) + kv * head, op->k_norm);
    for (size_t i = lane(); i < head; i += SUB_GROUP)
      store_as(op->values.type, cell_of(worker, &op->values, kv, cell), i, line(worker, op->v)[kv * head + i], true);
  }
}
