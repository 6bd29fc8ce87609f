// What only some answers ask for: logits that are masked, biased and penalised, and log-probabilities.
#pragma once

#include "choices.h"

// A work-item owns a token.
KERNEL(steer, Steer) {
  uint32_t id = grid_column();
  if (id < width_of(&op->y)) line(worker, op->y)[id] = steered(steering_of(worker, op, grid_row()), id);
}

// A work-group owns a row.
KERNEL(logprobs, Logprobs) {
  uint32_t vocabulary = width_of(&op->logits);
  float *logits = line(worker, op->logits), *y = line(worker, op->y), top = -INFINITE, sum = 0;
  for (uint32_t id = member(); id < vocabulary; id += WORK_GROUP) top = sycl::fmax(top, logits[id]);
  top = most_over(work_group(), top);
  for (uint32_t id = member(); id < vocabulary; id += WORK_GROUP) sum += sycl::exp(logits[id] - top);
  float log_sum = sycl::log(sum_over(work_group(), sum));
  if (member() == 0) y[0] = logits[least(*line<uint32_t>(worker, op->token), vocabulary - 1)] - top - log_sum;

  Best last = {UINT32_MAX, 0};
  for (uint32_t at = 1; at < width_of(&op->y); at += 2) {
    Best own;
    for (uint32_t id = member(); id < vocabulary; id += WORK_GROUP)
      if (Best each = {rank_of(logits[id]), id}; last.beats(each)) own.offer(each);
    last = own.over(work_group());
    if (member() == 0) y[at] = (float)last.id, y[at + 1] = logits[least(last.id, vocabulary - 1)] - top - log_sum;
  }
}
