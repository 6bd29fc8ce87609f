// Picks a token without sorting: top-k and top-p each keep the logits above a bar, which is found a byte at a time.
// The Gumbel-max trick then draws, with the noise that every back end uses. A thread owns a row.
#pragma once

#include "numbers.h"

INLINE uint32_t top_rank(const float *logits, size_t count) {
  uint32_t top = 0;
  for (size_t i = 0; i < count; i++) top = most(top, rank_of(logits[i]));
  return top;
}

INLINE uint32_t scramble(uint32_t word) {
  word = (word ^ word >> 16) * 0x7feb352d;
  word = (word ^ word >> 15) * 0x846ca68b;
  return word ^ word >> 16;
}

typedef struct {
  uint32_t id, rank;
  float mass;
} Candidate;
_Static_assert(sizeof(Candidate) == CANDIDATE_BYTES, "the compiler sizes the workspace by this");

static uint32_t keep_from(Candidate *list, uint32_t count, uint32_t bar) {
  uint32_t kept = 0;
  for (uint32_t i = 0; i < count; i++)
    if (list[i].rank >= bar) list[kept++] = list[i];
  return kept;
}

// The highest rank such that the candidates from there up number, or weigh, at least `wanted`, which is above 0.
static uint32_t highest_bar(const Candidate *list, uint32_t count, double wanted, bool by_mass) {
  uint32_t bar = 0, known = 0;
  for (int shift = 24; shift >= 0; known |= 0xffu << shift, shift -= 8) {
    double weights[256] = {0};
    for (uint32_t i = 0; i < count; i++)
      if ((list[i].rank & known) == bar) weights[list[i].rank >> shift & 0xff] += by_mass ? list[i].mass : 1;
    uint32_t digit = 0xff;
    while (digit && weights[digit] < wanted) wanted -= weights[digit--];
    bar |= digit << shift;
  }
  return bar;
}

static void penalize(float *logits, uint32_t vocabulary, const uint32_t *recent, uint32_t count, float penalty) {
  float before[PENALTY_WINDOW];  // all are read first, so that a token which recurs is penalised once
  for (uint32_t i = 0; i < count; i++) before[i] = recent[i] < vocabulary ? logits[recent[i]] : 0;
  for (uint32_t i = 0; i < count; i++)
    if (recent[i] < vocabulary) logits[recent[i]] = before[i] > 0 ? before[i] / penalty : before[i] * penalty;
}

static uint32_t draw(const float *logits, uint32_t vocabulary, uint32_t best, const Sampling *wish, uint32_t position,
                     Candidate *list) {
  bool cut = wish->top_k && wish->top_k < vocabulary;
  // Of k runs, each has a logit that reaches the least of their maxima. That leaves a short list.
  uint32_t floor = cut ? UINT32_MAX : 0, count = 0;
  for (uint32_t run = 0; cut && run < wish->top_k; run++)
    floor = least(floor, top_rank(logits + run * (vocabulary / wish->top_k), vocabulary / wish->top_k));
  floor = most(floor, rank_of(-INFINITE) + 1);  // a mask may leave few
  for (uint32_t id = 0; id < vocabulary; id++)
    if (rank_of(logits[id]) >= floor) list[count++] = (Candidate){id, rank_of(logits[id]), 0};
  if (cut) count = keep_from(list, count, highest_bar(list, count, wish->top_k, false));

  double total = 0;
  for (uint32_t i = 0; i < count; i++) total += list[i].mass = exponential(splat(logits[list[i].id] - logits[best]))[0];
  if (wish->top_p < 1) {
    double wanted = wish->top_p * total;
    count = keep_from(list, count, wanted > 0 ? highest_bar(list, count, wanted, true) : rank_of(logits[best]));
  }

  uint32_t stream = scramble(scramble(scramble(wish->seed_low) ^ wish->seed_high) ^ position), chosen = best;
  double highest = -INFINITE;
  for (uint32_t i = 0; i < count; i++) {
    if (list[i].mass < wish->min_p) continue;
    double chance = ((scramble(scramble(list[i].id) + stream) >> 9) + 0.5) * 0x1p-23;
    double score = logits[list[i].id] - wish->temperature * logarithm(-logarithm(chance));
    if (score > highest) highest = score, chosen = list[i].id;
  }
  return chosen;
}

static uint32_t first_best(const float *logits, uint32_t vocabulary) {
  enum { RUN = 256 };  // a run's maximum vectorises, and only the best run is searched
  uint32_t top = 0, best = 0;
  for (uint32_t first = 0; first < vocabulary; first += RUN) {
    uint32_t rank = top_rank(logits + first, least(RUN, vocabulary - first));
    if (rank > top) top = rank, best = first;
  }
  while (rank_of(logits[best]) != top) best++;
  return best;
}

static void sample_row(const Worker *worker, const Sample *op, uint32_t index, Candidate *list) {
  const Row *row = row_of(worker, &op->batch, index);
  const Sampling *wish = row_of(worker, &op->settings, index);
  float *logits = row_of(worker, &op->logits, index);
  uint32_t vocabulary = width_of(&op->logits), earlier = least(row->position, PENALTY_WINDOW - 1);
  if (wish->penalty != 1)
    penalize(logits, vocabulary, element(worker, &op->history, row->cell - earlier), earlier + 1, wish->penalty);

  uint32_t token = first_best(logits, vocabulary);
  if (!__builtin_isfinite(logits[token])) token = (uint32_t)NOT_FINITE;
  else if (wish->temperature > 0 && wish->top_k != 1) token = draw(logits, vocabulary, token, wish, row->position, list);
  *(uint32_t *)row_of(worker, &op->token, index) = token;
}

static void sample(const Worker *worker, const Sample *op) {
  FOR_SHARE(own, least(worker->rows, CANDIDATE_LISTS), worker) {
    Candidate *list = (Candidate *)shared_space(worker) + (size_t)own * width_of(&op->logits);
    for (uint32_t index = own; index < worker->rows; index += CANDIDATE_LISTS) sample_row(worker, op, index, list);
  }
}

static void advance(const Worker *worker, const Advance *op) {
  FOR_SHARE(index, worker->rows, worker) {
    Row *row = row_of(worker, &op->batch, index);
    const Sampling *wish = row_of(worker, &op->settings, index);
    int32_t token = *(int32_t *)row_of(worker, &op->token, index);
    if (row->done) continue;
    *(int32_t *)element(worker, &op->history, row->cell + 1) = token;
    row->done = token == NOT_FINITE;
    for (uint32_t i = 0; i < op->end_ids_length; i++) row->done |= wish->stop_at_end && token == op->end_ids[i];
    if (!row->done) *row = (Row){token, row->position + 1, row->cell + 1, 0};
  }
}
