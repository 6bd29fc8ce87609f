// Picks a token as the C core does: top-k and top-p each keep the logits above a bar, and the Gumbel-max trick draws.
// A work-group owns a row, and each work-item every 128th token.
#pragma once

#include "choices.h"

static_assert(PENALTY_WINDOW <= WORK_GROUP);

INLINE uint32_t scramble(uint32_t word) {
  word = (word ^ word >> 16) * 0x7feb352d;
  word = (word ^ word >> 15) * 0x846ca68b;
  return word ^ word >> 16;
}

// All are read before any is written, so that a token which recurs is penalised once.
INLINE void penalize(float *logits, uint32_t vocabulary, const uint32_t *recent, uint32_t count, float penalty) {
  uint32_t token = member() < count ? recent[member()] : vocabulary;
  float before = token < vocabulary ? logits[token] : 0;
  sycl::group_barrier(work_group());
  if (token < vocabulary) logits[token] = before > 0 ? before / penalty : before * penalty;
  sycl::group_barrier(work_group());
}

// Each work-item lists its candidates in `list`, at the places of its own tokens. `own` is the best of those.
INLINE uint32_t draw(const float *logits, uint32_t vocabulary, Best own, Best best, const Sampling &wish,
                     uint32_t position, uint32_t *list) {
  bool cut = wish.top_k && wish.top_k < vocabulary;
  // Each of k work-items has a logit that reaches the least of their maxima. That leaves a short list.
  uint32_t bar = least_over(work_group(), member() < wish.top_k ? own.rank : UINT32_MAX), end = member();
  if (!cut || wish.top_k > WORK_GROUP) bar = 0;
  for (uint32_t id = member(); id < vocabulary; id += WORK_GROUP)
    if (rank_of(logits[id]) >= bar) list[end] = id, end += WORK_GROUP;

  float top = logits[best.id];
  auto weigh = [&](uint32_t from, bool by_mass) {
    float weight = 0;
    for (uint32_t i = member(); i < end; i += WORK_GROUP)
      if (float logit = logits[list[i]]; rank_of(logit) >= from) weight += by_mass ? sycl::exp(logit - top) : 1;
    return weight;
  };
  if (cut) bar = highest_bar((float)wish.top_k, [&](uint32_t from) { return weigh(from, false); });
  if (wish.top_p < 1) {
    float wanted = wish.top_p * sum_over(work_group(), weigh(bar, true));
    bar = least(best.rank, most(bar, highest_bar(wanted, [&](uint32_t from) { return weigh(from, true); })));
  }

  uint32_t stream = scramble(scramble(scramble(wish.seed_low) ^ wish.seed_high) ^ position);
  Best drawn;
  for (uint32_t i = member(); i < end; i += WORK_GROUP) {
    uint32_t id = list[i];
    if (id != best.id && (rank_of(logits[id]) < bar || sycl::exp(logits[id] - top) < wish.min_p)) continue;
    float chance = ((float)(scramble(scramble(id) + stream) >> 9) + 0.5f) * 0x1p-23f;
    drawn.offer({rank_of(logits[id] - wish.temperature * sycl::log(-sycl::log(chance))), id});
  }
  return drawn.over(work_group()).id;
}

KERNEL(sample, Sample) {
  const Row row = *line<Row>(worker, op->batch);
  const Sampling wish = *line<Sampling>(worker, op->settings);
  uint32_t vocabulary = width_of(&op->logits), earlier = least(row.position, PENALTY_WINDOW - 1);
  float *logits = line(worker, op->logits);
  const uint32_t *recent = (uint32_t *)element(worker, &op->history, row.cell - earlier);
  if (wish.penalty != 1) penalize(logits, vocabulary, recent, earlier + 1, wish.penalty);

  Best own;
  for (uint32_t id = member(); id < vocabulary; id += WORK_GROUP) own.offer({rank_of(logits[id]), id});
  Best best = own.over(work_group());
  uint32_t token = best.id, *list = (uint32_t *)shared_space(worker) + (size_t)grid_row() * vocabulary;
  if (!sycl::isfinite(logits[token])) token = (uint32_t)NOT_FINITE;
  else if (wish.temperature > 0 && wish.top_k != 1)
    token = draw(logits, vocabulary, own, best, wish, row.position, list);
  if (member() == 0) *line<uint32_t>(worker, op->token) = token;
}

// A work-item owns a row.
KERNEL(advance, Advance) {
  size_t index = grid_column();
  if (index >= worker->rows) return;
  Row &row = *line<Row>(worker, op->batch, index);
  if (row.done) return;
  int32_t token = *line<int32_t>(worker, op->token, index);
  *(int32_t *)element(worker, &op->history, row.cell + 1) = token;
  bool ended = token == NOT_FINITE, may_end = line<Sampling>(worker, op->settings, index)->stop_at_end;
  for (uint32_t i = 0; i < op->end_ids_length; i++) ended |= may_end && token == op->end_ids[i];
  row = ended ? Row{row.token, row.position, row.cell, 1} : Row{token, row.position + 1, row.cell + 1, 0};
}
