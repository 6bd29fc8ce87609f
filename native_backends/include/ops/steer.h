// What only some answers ask for: logits that are masked, biased and penalised, and log-probabilities.
#pragma once

#include "numbers.h"

enum { STEER_RUN = 4096 };

static void steer(const Worker *worker, const Steer *op) {
  uint32_t vocabulary = width_of(&op->y), runs = groups_of(STEER_RUN, vocabulary);
  FOR_SHARE(item, worker->rows * runs, worker) {
    uint32_t index = item / runs, first = item % runs * STEER_RUN, end = least(vocabulary, first + STEER_RUN);
    float *y = row_of(worker, &op->y, index);
    Steering row = steering_of(worker, op, index);
    for (uint32_t id = first; id < end; id++) y[id] = steered(row, id);
  }
}

// A thread owns a row.
static void logprobs(const Worker *worker, const Logprobs *op) {
  uint32_t vocabulary = width_of(&op->logits), wanted = width_of(&op->y) / 2;
  FOR_SHARE(index, worker->rows, worker) {
    float *logits = row_of(worker, &op->logits, index), *y = row_of(worker, &op->y, index);
    uint32_t best[MOST_ALTERNATIVES + 1];  // in order, with a spare place for the one that drops out
    for (uint32_t id = 0; id < vocabulary; id++) {
      uint32_t place = least(id, wanted);
      for (; place && logits[best[place - 1]] < logits[id]; place--) best[place] = best[place - 1];
      best[place] = id;
    }

    float top = logits[best[0]];
    double sum = 0;
    uint32_t id = 0;
    for (; id + LANES <= vocabulary; id += LANES) sum += lane_sum(exponential(load_as(F32, logits + id) - top));
    for (; id < vocabulary; id++) sum += exponential(splat(logits[id] - top))[0];
    float log_sum = (float)logarithm(sum);
    y[0] = logits[least(*(uint32_t *)row_of(worker, &op->token, index), vocabulary - 1)] - top - log_sum;
    for (uint32_t place = 0; place < wanted; place++)
      y[1 + 2 * place] = (float)best[place], y[2 + 2 * place] = logits[best[place]] - top - log_sum;
  }
}
