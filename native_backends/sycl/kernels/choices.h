// The ops that pick the best few without sorting: experts for a token, and blocks of the context for a query.
#pragma once

#include "kernel.h"

// Integers in the order of the floats, with every NaN on top.
INLINE uint32_t rank_of(float value) {
  uint32_t bits = sycl::bit_cast<uint32_t>(value);
  return bits > 0x80000000 && bits <= 0xff800000 ? ~bits : bits | 0x80000000;
}

// Of the entries that are offered, the one of highest rank, and the lowest id on a tie.
struct Best {
  uint32_t rank = 0, id = UINT32_MAX;

  bool beats(Best other) const { return rank > other.rank || (rank == other.rank && id < other.id); }
  void offer(Best other) { *this = other.beats(*this) ? other : *this; }
  template <class Group> __attribute__((always_inline)) Best over(Group group) const {
    uint32_t top = most_over(group, rank);
    return {top, least_over(group, rank == top ? id : UINT32_MAX)};
  }
};

// The highest rank from which the work-group's entries weigh at least `wanted`. `weigh(bar)` is a member's part.
template <class Weight, class Weigh> INLINE uint32_t highest_bar(Weight wanted, Weigh weigh) {
  uint32_t bar = 0;
  _Pragma("nounroll") for (uint32_t bit = 1u << 31; bit; bit >>= 1)
    if (sum_over(work_group(), weigh(bar | bit)) >= wanted) bar |= bit;
  return bar;
}

INLINE uint32_t sum_before(uint32_t count) {
  return sycl::exclusive_scan_over_group(work_group(), count, sycl::plus<uint32_t>());
}

INLINE float expert_score(const Route *op, float logit) {
  if (op->function == SIGMOID) return sigmoid(logit);
  return op->function == SOFTMAX ? logit : sycl::sqrt(softplus(logit));
}

// A sub-group owns a row.
KERNEL(route, Route) {
  uint32_t used = width_of(&op->ids), experts = width_of(&op->logits), *ids = line<uint32_t>(worker, op->ids);
  float *logits = line(worker, op->logits), *y = line(worker, op->y);
  if (present(&op->table)) {
    size_t token = least(*line<uint32_t>(worker, op->batch), width_of(&op->table) / used - 1);
    const uint32_t *listed = (uint32_t *)element(worker, &op->table, token * used);
    for (size_t i = lane(); i < used; i += SUB_GROUP) ids[i] = least(listed[i], experts - 1);
  } else {
    Best last;
    for (uint32_t place = 0; place < used; place++) {
      Best next;
      for (uint32_t id = lane(); id < experts; id += SUB_GROUP) {
        float bias = present(&op->bias) ? number_at(worker, op->bias, id) : 0;
        Best expert = {rank_of(expert_score(op, logits[id]) + bias), id};
        if (place == 0 || last.beats(expert)) next.offer(expert);
      }
      last = next.over(sub_group());
      if (lane() == place % SUB_GROUP) ids[place] = last.id;  // by the work-item that reads it below
    }
  }
  float top = -INFINITE, total = 0;
  for (size_t i = lane(); i < used; i += SUB_GROUP) top = sycl::fmax(top, logits[ids[i]]);
  top = most_over(sub_group(), top);
  for (size_t i = lane(); i < used; i += SUB_GROUP)
    total += y[i] = op->function == SOFTMAX ? sycl::exp(logits[ids[i]] - top) : expert_score(op, logits[ids[i]]);
  total = sum_over(sub_group(), total) + 1e-20f;
  for (size_t i = lane(); i < used; i += SUB_GROUP)
    y[i] *= op->scale / total * (present(&op->scales) ? number_at(worker, op->scales, ids[i]) : 1);
}

// The complete blocks of a row's sequence.
struct Complete {
  uint32_t origin, count;
};

INLINE Complete blocks_of(Row row, uint32_t context, uint32_t ratio) {
  return {row.cell / context * (context / ratio), (row.position + 1) / ratio};
}

// A sub-group owns 16 blocks.
KERNEL(index_score, IndexScore) {
  Complete blocks = blocks_of(*line<Row>(worker, op->batch), op->context, op->ratio);
  size_t head = width_of(&op->keys), first = worker->index * SUB_GROUP;
  for (size_t block = first; block < least(blocks.count, first + SUB_GROUP); block++) {
    const void *key = cell_of(worker, &op->keys, 0, blocks.origin + block);
    float score = 0;
    for (size_t query = 0; query < width_of(&op->weights); query++) {
      float product = 0;
      for (size_t i = lane(); i < head; i += SUB_GROUP)
        product += line(worker, op->q)[query * head + i] * load_cached(op->keys.type, key, i);
      product = sum_over(sub_group(), product);
      score += product < 0 ? 0 : line(worker, op->weights)[query] * product;
    }
    if (lane() == 0) line(worker, op->y)[block] = score;
  }
}

// A work-group owns a row, and each work-item a run of its blocks, so that the list comes out in order.
KERNEL(top_k, TopK) {
  Complete blocks = blocks_of(*line<Row>(worker, op->batch), op->context, op->ratio);
  uint32_t *list = line<uint32_t>(worker, op->y), k = least(blocks.count, width_of(&op->y) - 1);
  uint32_t run = groups_of(WORK_GROUP, blocks.count), first = member() * run, end = least(first + run, blocks.count);
  if (member() == 0) list[0] = k;
  if (k == blocks.count || !present(&op->scores)) {
    for (uint32_t block = member(); block < k; block += WORK_GROUP) list[1 + block] = blocks.origin + block;
    return;
  }
  const float *scores = line(worker, op->scores);
  auto reaching = [&](uint64_t bar) {
    uint32_t count = 0;
    for (uint32_t block = first; block < end; block++) count += rank_of(scores[block]) >= bar;
    return count;
  };
  uint32_t bar = highest_bar(k, reaching), above = reaching(bar + (uint64_t)1);
  uint32_t room = k - sum_over(work_group(), above), ties = sum_before(reaching(bar) - above);
  uint32_t place = 1 + sum_before(above) + least(ties, room);
  for (uint32_t block = first; block < end; block++) {
    uint32_t rank = rank_of(scores[block]);
    if (rank > bar || (rank == bar && ties++ < room)) list[place++] = blocks.origin + block;
  }
}
