// The ops that only encoders use.
#pragma once

#include "ops/attention.h"
#include "ops/rows.h"

static void layer_norm(const Worker *worker, const LayerNorm *op) {
  uint32_t width = width_of(&op->x);
  const void *weights = element(worker, &op->weight, 0), *biases = element(worker, &op->bias, 0);
  FOR_SHARE(row, worker->rows, worker) {
    float *x = row_of(worker, &op->x, row), *y = row_of(worker, &op->y, row);
    Floats sum = splat(0);
    for (uint32_t i = 0; i < width; i += LANES) sum += load_at(F32, x, i, width);
    float mean = lane_sum(sum) / (float)width;
    for (uint32_t i = 0; i < width; i += LANES) store_some(y + i, load_at(F32, x, i, width) - mean, width - i);
    float scale = 1 / __builtin_sqrtf(dot(y, y, width) / (float)width + op->epsilon);
    for (uint32_t i = 0; i < width; i += LANES) {
      Floats bias = present(&op->bias) ? load_at(op->bias.type, biases, i, width) : splat(0);
      Floats weight = load_at(op->weight.type, weights, i, width);
      store_some(y + i, multiply_add(load_at(F32, y, i, width) * scale, weight, bias), width - i);
    }
  }
}

static void copy_heads(const Worker *worker, Queries *tile, const View *view, uint32_t first, uint32_t count) {
  for (uint32_t i = 0, head = tile->head; i < count; i++) {
    const float *from = (float *)row_of(worker, view, first + i) + tile->kv * head;
    widen_as(F32, tile->chunk + i * padded(head), (const uint8_t *)from, head, 1);
  }
}

static void packed_attention(const Worker *worker, const PackedAttention *op) {
  uint32_t kv_heads = width_of(&op->keys) / op->head_dim, group = width_of(&op->q) / width_of(&op->keys);
  FOR_SHARE(item, groups_of(QUERIES, worker->rows * group) * kv_heads, worker) {
    Queries tile = {.head = op->head_dim, .group = group, .kv = item % kv_heads, .first = item / kv_heads * QUERIES};
    load_queries(worker, &tile, &op->q, op->scale);
    for (uint32_t lane = 0; lane < QUERIES; lane++) {
      Bounds seen = rows_seen(worker, op, row_of_lane(&tile, lane));
      tile.newest[lane / LANES][lane % LANES] = seen.end - 1;
      tile.reach[lane / LANES][lane % LANES] = seen.end - seen.first;
    }
    uint32_t end = tile.newest[ACROSS - 1][LANES - 1] + 1;
    for (uint32_t first = rows_seen(worker, op, row_of_lane(&tile, 0)).first; first < end; first += CHUNK) {
      uint32_t cells = least(CHUNK, end - first);
      PerQuery weights[CHUNK], keep;
      copy_heads(worker, &tile, &op->keys, first, cells);
      weigh_keys(&tile, weights, keep, first, cells);
      copy_heads(worker, &tile, &op->values, first, cells);
      mix_values(&tile, weights, keep, cells);
    }
    store_results(worker, &tile, &op->y);
  }
}

static void pool(const Worker *worker, const Pool *op) {
  uint32_t width = width_of(&op->y);
  FOR_SHARE(text, worker->rows, worker) {
    Bounds rows = *(Bounds *)row_of(worker, &op->bounds, text);
    float *y = row_of(worker, &op->y, text);
    __builtin_memset(y, 0, width * sizeof *y);
    for (uint32_t row = rows.first; row < rows.end; row++)
      accumulate(y, row_of(worker, &op->x, row), 1 / (float)(rows.end - rows.first), width);
  }
}
