// Scores a sequence's complete blocks of tokens, and lists the best.
#pragma once

#include "ops/attention.h"
#include "ops/rows.h"

typedef struct {
  uint32_t origin, count;
} Complete;

INLINE Complete blocks_of(const Row *row, uint32_t context, uint32_t ratio) {
  return (Complete){row->cell / context * (context / ratio), (row->position + 1) / ratio};
}

static void index_score(const Worker *worker, const IndexScore *op) {
  uint32_t head = width_of(&op->keys), chunks = 0;
  for (uint32_t index = 0; index < worker->rows; index++)
    chunks = most(chunks, groups_of(CHUNK, blocks_of(row_of(worker, &op->batch, index), op->context, op->ratio).count));
  FOR_SHARE(item, worker->rows * chunks, worker) {
    uint32_t index = item / chunks, first = item % chunks * CHUNK;
    Complete blocks = blocks_of(row_of(worker, &op->batch, index), op->context, op->ratio);
    float *q = row_of(worker, &op->q, index), *weights = row_of(worker, &op->weights, index), key[MAX_HEAD_DIM];
    for (uint32_t block = first; block < least(blocks.count, first + CHUNK); block++) {
      widen(worker, key, &op->keys, 0, blocks.origin + block, 1);
      float score = 0;
      for (uint32_t i = 0; i < width_of(&op->weights); i++) {
        float product = dot(q + i * head, key, head);
        score += product < 0 ? 0 : weights[i] * product;
      }
      ((float *)row_of(worker, &op->y, index))[block] = score;
    }
  }
}

INLINE uint32_t count_reaching(const float *scores, uint32_t count, uint64_t bar) {
  uint32_t reaching = 0;
  for (uint32_t i = 0; i < count; i++) reaching += rank_of(scores[i]) >= bar;
  return reaching;
}

static void top_k(const Worker *worker, const TopK *op) {
  FOR_SHARE(index, worker->rows, worker) {
    Complete blocks = blocks_of(row_of(worker, &op->batch, index), op->context, op->ratio);
    uint32_t *list = row_of(worker, &op->y, index), k = *list++ = least(blocks.count, width_of(&op->y) - 1);
    if (k == blocks.count || !present(&op->scores)) {
      for (uint32_t block = 0; block < k; block++) list[block] = blocks.origin + block;
      continue;
    }
    const float *scores = row_of(worker, &op->scores, index);
    uint32_t bar = 0;
    for (uint32_t bit = 1u << 31; bit; bit >>= 1) bar |= count_reaching(scores, blocks.count, bar | bit) >= k ? bit : 0;
    uint32_t ties = k - count_reaching(scores, blocks.count, bar + (uint64_t)1);
    for (uint32_t block = 0; block < blocks.count; block++) {
      bool tied = rank_of(scores[block]) == bar && ties;
      ties -= tied;
      if (tied || rank_of(scores[block]) > bar) *list++ = blocks.origin + block;
    }
  }
}
