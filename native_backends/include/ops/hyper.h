// Hyper-connections. A thread owns a row, and Sinkhorn's matrix is four vectors that stay in registers.
#pragma once

#include "ops/rows.h"

// Four of `m * scale + base`, in the first lanes.
INLINE Floats mixing(const Worker *worker, const float *m, const View *scale, const View *base, uint32_t quad) {
  Floats bases = load_some(base->type, element(worker, base, 4 * quad), 4);
  return multiply_add(load_some(F32, m + 4 * quad, 4), splat(number_at(worker, scale, least(quad, 2))), bases);
}

INLINE Four first_four(Floats values) { return (Four){values[0], values[1], values[2], values[3]}; }
INLINE float four_sum(Four row) { return (row[0] + row[1]) + (row[2] + row[3]); }

static void find_shares(const Worker *worker, float *shares, const float *m, const View *scale, const View *base,
                        float epsilon, uint32_t iterations) {
  Four rows[STREAMS];
  UNROLLED for (uint32_t s = 0; s < STREAMS; s++) {
    Floats logits = mixing(worker, m, scale, base, 2 + s);
    float top = logits[0];
    for (uint32_t d = 1; d < STREAMS; d++) top = logits[d] > top ? logits[d] : top;
    rows[s] = first_four(exponential(at_most(logits - top, 0)));
    rows[s] = rows[s] / four_sum(rows[s]) + epsilon;
  }
  for (uint32_t iteration = 0; iteration < iterations; iteration++) {
    if (iteration) {
      UNROLLED for (uint32_t s = 0; s < STREAMS; s++) rows[s] /= four_sum(rows[s]) + epsilon;
    }
    Four by_column = 1.0f / ((rows[0] + rows[1]) + (rows[2] + rows[3]) + epsilon);
    UNROLLED for (uint32_t s = 0; s < STREAMS; s++) rows[s] *= by_column;
  }
  store_some(shares, 2.0f * sigmoid(mixing(worker, m, scale, base, 1)), STREAMS);
  __builtin_memcpy(shares + STREAMS, rows, sizeof rows);
}

static void hc_comb(const Worker *worker, const HcComb *op) {
  FOR_SHARE(row, worker->rows, worker)
    find_shares(worker, row_of(worker, &op->y, row), row_of(worker, &op->m, row), &op->scale, &op->base, op->epsilon,
                op->iterations);
}

static void hc_pre(const Worker *worker, const HcPre *op) {
  uint32_t width = width_of(&op->y);
  FOR_SHARE(row, worker->rows, worker) {
    float *x = row_of(worker, &op->x, row), *m = row_of(worker, &op->m, row), *y = row_of(worker, &op->y, row);
    Floats gates = sigmoid(mixing(worker, m, &op->scale, &op->base, 0)) + op->epsilon;
    __builtin_memset(y, 0, width * sizeof *y);
    for (uint32_t s = 0; s < STREAMS; s++) accumulate(y, x + s * width, gates[s], width);
    if (present(&op->shares))
      find_shares(worker, row_of(worker, &op->shares, row), m, &op->scale, &op->base, op->epsilon, op->iterations);
  }
}

static void hc_post(const Worker *worker, const HcPost *op) {
  uint32_t width = width_of(&op->branch);
  FOR_SHARE(item, worker->rows * STREAMS, worker) {
    uint32_t row = item / STREAMS, d = item % STREAMS;
    float *x = row_of(worker, &op->x, row), *shares = row_of(worker, &op->shares, row);
    float *y = (float *)row_of(worker, &op->y, row) + d * width;
    __builtin_memset(y, 0, width * sizeof *y);
    accumulate(y, row_of(worker, &op->branch, row), shares[d], width);
    for (uint32_t s = 0; s < STREAMS; s++) accumulate(y, x + s * width, shares[(1 + s) * STREAMS + d], width);
  }
}
