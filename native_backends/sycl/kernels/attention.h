// Attention with a running softmax. A work-group owns one head of one row, so rows may be of different sequences. Its
// sub-groups take turns at chunks of 16 keys, with their work-items along the head, and merge their results at the end.
#pragma once

#include "kernel.h"

// A row's keys are numbered through its window, and then through the entries that were chosen for it.
struct Seen {
  uint32_t first, own, count, ring, origin;
  const uint32_t *chosen;

  uint32_t cell(uint32_t key) const { return key < own ? origin + (first + key) % ring : chosen[key - own]; }
};

INLINE Seen seen_by(const Worker *worker, const Attention *op) {
  Row row = *line<Row>(worker, op->batch);
  uint32_t ahead = present(&op->ahead) ? *line<uint32_t>(worker, op->ahead) : 0;
  uint32_t own = op->window ? least(row.position + 1, op->window + ahead) : row.position + 1, ring = op->ring ?: UINT32_MAX;
  const uint32_t *chosen = line<uint32_t>(worker, op->chosen);
  uint32_t count = own + (present(&op->chosen) ? *chosen : 0);
  return {row.position + 1 - own, own, count, ring, row.cell - row.position % ring, chosen + 1};
}

struct Softmax {
  float top, total;
};

// A sub-group takes in a chunk of `count` keys. `mixed` gains their values, weighted relative to the top score.
template <uint32_t TYPE, class Keys, class Values>
INLINE Softmax attend_chunk(Softmax softmax, float *mixed, const float *q, size_t head, float scale, uint32_t count,
                            Keys key_at, Values value_at) {
  float score = -INFINITE;
  for (uint32_t key = 0; key < count; key++) {
    const void *k = key_at(key);
    float product = 0;
    for (size_t at = 0; at < head; at += SUB_GROUP)
      if (at + lane() < head) product += q[at + lane()] * load_cached(TYPE, k, at + lane());
    product = sum_over(sub_group(), product);
    if (lane() == key) score = product * scale;
  }
  float top = sycl::fmax(softmax.top, most_over(sub_group(), score));
  float keep = sycl::exp(softmax.top - top), weight = sycl::exp(score - top);
  softmax = {top, softmax.total * keep + sum_over(sub_group(), weight)};
  for (uint32_t key = 0; key < count; key++, keep = 1) {
    const void *v = value_at(key);
    float share = sycl::group_broadcast(sub_group(), weight, key);
    for (size_t at = 0; at < head; at += SUB_GROUP)
      if (at + lane() < head) mixed[at + lane()] = mixed[at + lane()] * keep + share * load_cached(TYPE, v, at + lane());
  }
  return softmax;
}

// This sub-group's chunks.
template <uint32_t TYPE> INLINE Softmax attend(const Worker *worker, const Attention *op, float *mixed) {
  size_t head = width_of(&op->keys), kv = worker->index / (width_of(&op->q) / head / op->keys.shape[1]);
  const float *q = line(worker, op->q) + worker->index * head;
  const void *keys = cell_of(worker, &op->keys, kv, 0), *values = cell_of(worker, &op->values, kv, 0);
  const void *entries = element(worker, &op->entries, 0);
  const Seen seen = seen_by(worker, op);
  Softmax softmax = {-INFINITE, 0};
  for (size_t i = lane(); i < head; i += SUB_GROUP) mixed[i] = 0;

  for (uint32_t first = sub_group().get_group_linear_id() * SUB_GROUP; first < seen.count; first += WORK_GROUP) {
    auto vector_of = [&](const void *cache, uint32_t key) {
      const void *start = first + key < seen.own ? cache : entries;
      return (const uint8_t *)start + seen.cell(first + key) * bytes_of(TYPE, head);
    };
    softmax = attend_chunk<TYPE>(
        softmax, mixed, q, head, op->scale, least(SUB_GROUP, seen.count - first),
        [&](uint32_t key) { return vector_of(keys, key); }, [&](uint32_t key) { return vector_of(values, key); });
  }
  return softmax;
}

KERNEL(attention, Attention) {
  LOCAL(mixed, float[SUB_GROUPS * MAX_HEAD_DIM]);
  LOCAL(parts, Softmax[SUB_GROUPS]);
  size_t head = width_of(&op->keys), own = sub_group().get_group_linear_id();
  float *mine = &mixed[own * head];
  Softmax softmax = op->keys.type == F16   ? attend<F16>(worker, op, mine)
                    : op->keys.type == F32 ? attend<F32>(worker, op, mine)
                                           : attend<Q8_0>(worker, op, mine);
  if (lane() == 0) parts[own] = softmax;
  sycl::group_barrier(work_group());

  if (member() >= head) return;
  float sink = present(&op->sinks) ? number_at(worker, op->sinks, worker->index) : -INFINITE, top = sink;
  UNROLLED for (uint32_t part = 0; part < SUB_GROUPS; part++) top = sycl::fmax(top, parts[part].top);
  float total = sycl::exp(sink - top), weights[SUB_GROUPS];
  UNROLLED for (uint32_t part = 0; part < SUB_GROUPS; part++) {
    weights[part] = sycl::exp(parts[part].top - top);
    total += weights[part] * parts[part].total;
  }
  for (size_t i = member(); i < head; i += WORK_GROUP) {
    float sum = 0;
    UNROLLED for (uint32_t part = 0; part < SUB_GROUPS; part++) sum += weights[part] * mixed[part * head + i];
    line(worker, op->y)[worker->index * head + i] = sum / total;
  }
}
