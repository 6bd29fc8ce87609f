// Attention with a running softmax, over chunks of the cache that are widened to f32 once for all their queries.
// Work is cut by position alone, so the result does not depend on the number of threads.
#pragma once

#include "numbers.h"

// A host that measures traffic defines this. It is told of each read of the cache and each write of the result.
#ifndef TOUCH
#define TOUCH(worker, reading, address, bytes)
#endif

INLINE uint32_t padded(uint32_t head) { return groups_of(WIDEST, head) * WIDEST; }

INLINE void widen_as(uint32_t type, float *restrict to, const uint8_t *from, uint32_t head, uint32_t count) {
  for (uint32_t cell = 0; cell < count; cell++, from += head * size_of(type), to += padded(head)) {
    uint32_t i = 0;
    for (; i + LANES <= head; i += LANES) store(to + i, load_as(type, from + i * size_of(type)));
    if (i < head) store(to + i, load_at(type, from, i, head));
  }
}

static void widen_blocks(float *restrict to, const uint8_t *from, uint32_t count) {
  for (const float *end = to + count; to < end; to += 32, from += 34) {
    float scale = widen_halves((Words){*(const uint16_t *)from})[0];
    for (int i = 0; i < 32; i++) to[i] = scale * (int8_t)from[2 + i];
  }
}

static void widen(const Worker *worker, float *to, const View *cache, uint32_t kv, uint32_t cell, uint32_t count) {
  TOUCH(worker, true, cell_of(worker, cache, kv, cell), bytes_of(cache->type, count * width_of(cache)));
  if (cache->type == Q8_0) widen_blocks(to, cell_of(worker, cache, kv, cell), count * width_of(cache));
  else if (cache->type == F16) widen_as(F16, to, cell_of(worker, cache, kv, cell), width_of(cache), count);
  else widen_as(F32, to, cell_of(worker, cache, kv, cell), width_of(cache), count);
}

INLINE uint32_t oldest(const Attention *op, uint32_t position) {
  return op->window ? position - least(position, op->window - 1) : 0;
}

// Widens `count` positions of a row's sequence. Those past the row's own stand for the entries that were chosen for it.
static void gather(const Worker *worker, const Attention *op, float *to, const View *cache, uint32_t index, uint32_t kv,
                   uint32_t position, uint32_t count) {
  const Row *row = row_of(worker, &op->batch, index);
  uint32_t ring = op->ring ? op->ring : UINT32_MAX;
  for (uint32_t end = position + count, run; position < end; position += run, to += run * padded(width_of(cache))) {
    if (position > row->position) {
      run = 1;
      widen(worker, to, &op->entries, 0, ((uint32_t *)row_of(worker, &op->chosen, index))[position - row->position], 1);
    } else {
      run = least(least(end, row->position + 1) - position, ring - position % ring);
      widen(worker, to, cache, kv, row->cell - row->position % ring + position % ring, run);
    }
  }
}

// Prefill. Each lane is a query, so both products and the softmax need no sum across lanes.

enum { ACROSS = QUERIES / LANES };
typedef Floats PerQuery[ACROSS];

// out[i] = out[i] * keep + the sum over k of a[i * i_step + k * k_step] * b[k], in register tiles of 4 by 2.
INLINE void multiply_queries(PerQuery *restrict out, uint32_t count, const Floats *keep, const float *a, size_t i_step,
                             size_t k_step, PerQuery *b, uint32_t depth) {
  for (uint32_t first = 0; first < count; first += 4) {
    for (uint32_t v = 0; v < ACROSS; v += 2) {
      Floats sums[8];
      UNROLLED for (uint32_t n = 0; n < 8; n++)
        sums[n] = keep ? out[first + n / 2][v + n % 2] * keep[v + n % 2] : splat(0);
      for (size_t k = 0; k < depth; k++)
        UNROLLED for (uint32_t n = 0; n < 8; n++)
          sums[n] = multiply_add(splat(a[(first + n / 2) * i_step + k * k_step]), b[k][v + n % 2], sums[n]);
      UNROLLED for (uint32_t n = 0; n < 8; n++) out[first + n / 2][v + n % 2] = sums[n];
    }
  }
}

// A tile of one KV head's queries, which are numbered through the rows, and within a row through the heads that share it.
typedef struct {
  uint32_t head, group, kv, first, count;
  PerQuery *queries, *mixed, tops, totals;
  float *chunk;                        // of keys, and then of values
  Words newest[ACROSS], reach[ACROSS];  // each query sees `reach` keys, of which `newest` is the last
} Queries;

INLINE uint32_t row_of_lane(const Queries *tile, uint32_t lane) {
  return (tile->first + least(lane, tile->count - 1)) / tile->group;
}

INLINE uint32_t head_number(const Queries *tile, uint32_t lane) {
  return tile->kv * tile->group + (tile->first + least(lane, tile->count - 1)) % tile->group;
}

INLINE float *head_of_lane(const Worker *worker, const Queries *tile, const View *view, uint32_t lane) {
  return (float *)row_of(worker, view, row_of_lane(tile, lane)) + head_number(tile, lane) * tile->head;
}

// Given the tile's `head`, `group`, `kv` and `first`.
static void load_queries(const Worker *worker, Queries *tile, const View *q, float scale) {
  tile->count = least(QUERIES, worker->rows * tile->group - tile->first);
  tile->queries = own_space(worker);
  tile->mixed = tile->queries + tile->head;
  tile->chunk = (float *)(tile->mixed + tile->head);
  for (uint32_t lane = 0; lane < QUERIES; lane++) {
    const float *query = head_of_lane(worker, tile, q, lane);
    for (uint32_t i = 0, head = tile->head; i < head; i++) ((float *)tile->queries[i])[lane] = query[i] * scale;
  }
  __builtin_memset(tile->mixed, 0, tile->head * sizeof(PerQuery));
  // Finite, since a query may see none of the first chunk.
  for (uint32_t v = 0; v < ACROSS; v++) tile->tops[v] = splat(-__FLT_MAX__), tile->totals[v] = splat(0);
}

// The weights of the keys in `chunk`, which start at `first`, and the share of the earlier values' sum that stays.
static void weigh_keys(Queries *tile, PerQuery *restrict weights, Floats *restrict keep, uint32_t first, uint32_t cells) {
  multiply_queries(weights, cells, NULL, tile->chunk, padded(tile->head), 1, tile->queries, tile->head);
  for (uint32_t v = 0; v < ACROSS; v++) {
    Floats top = tile->tops[v], total = splat(0);
    for (uint32_t i = 0; i < cells; i++) {
      Words ages = tile->newest[v] - (first + i);  // a later key's wraps around
      weights[i][v] = choose(ages < tile->reach[v], weights[i][v], splat(-INFINITE));
      top = larger(top, weights[i][v]);
    }
    for (uint32_t i = 0; i < cells; i++) total += weights[i][v] = exponential(weights[i][v] - top);
    keep[v] = exponential(tile->tops[v] - top);
    tile->totals[v] = multiply_add(tile->totals[v], keep[v], total);
    tile->tops[v] = top;
  }
}

static void mix_values(Queries *tile, PerQuery *weights, const Floats *keep, uint32_t cells) {
  multiply_queries(tile->mixed, tile->head, keep, tile->chunk, 1, padded(tile->head), weights, cells);
}

static void store_results(const Worker *worker, const Queries *tile, const View *view) {
  for (uint32_t lane = 0; lane < tile->count; lane++) {
    float *y = head_of_lane(worker, tile, view, lane), share = 1 / tile->totals[lane / LANES][lane % LANES];
    TOUCH(worker, false, y, tile->head * sizeof *y);
    for (uint32_t i = 0, head = tile->head; i < head; i++) y[i] = ((float *)tile->mixed[i])[lane] * share;
  }
}

static void attend_tile(const Worker *worker, const Attention *op, uint32_t kv, uint32_t first_query) {
  uint32_t head = width_of(&op->keys), group = width_of(&op->q) / head / op->keys.shape[1];
  Queries tile = {.head = head, .group = group, .kv = kv, .first = first_query};
  load_queries(worker, &tile, &op->q, op->scale);
  for (uint32_t lane = 0; lane < QUERIES; lane++) {
    tile.newest[lane / LANES][lane % LANES] = ((Row *)row_of(worker, &op->batch, row_of_lane(&tile, lane)))->position;
    tile.reach[lane / LANES][lane % LANES] = op->window ? op->window : INT32_MAX;
    if (!present(&op->sinks)) continue;
    tile.tops[lane / LANES][lane % LANES] = number_at(worker, &op->sinks, head_number(&tile, lane));
    tile.totals[lane / LANES][lane % LANES] = 1;
  }
  uint32_t last_row = row_of_lane(&tile, QUERIES - 1), end = tile.newest[ACROSS - 1][LANES - 1] + 1;
  for (uint32_t first = oldest(op, tile.newest[0][0]); first < end; first += CHUNK) {
    uint32_t cells = least(CHUNK, end - first);
    PerQuery weights[CHUNK], keep;
    gather(worker, op, tile.chunk, &op->keys, last_row, kv, first, cells);
    weigh_keys(&tile, weights, keep, first, cells);
    gather(worker, op, tile.chunk, &op->values, last_row, kv, first, cells);
    mix_values(&tile, weights, keep, cells);
  }
  store_results(worker, &tile, &op->y);
}

// Decode. Lanes run along the head, and threads take spans of the context, whose partial results are then merged.

typedef struct {
  float top, total, padding[WIDEST - 2], mixed[];
} Partial;

INLINE Partial *partial_of(const Worker *worker, const Attention *op, uint32_t row, uint32_t query, uint32_t span) {
  uint32_t head = width_of(&op->keys), heads = width_of(&op->q) / head;
  size_t index = (row * heads + query) * op->spans + span;
  return (Partial *)((float *)shared_space(worker) + index * (WIDEST + padded(head)));
}

// A row's keys, as positions for `gather`, and how many of them make a span.
typedef struct {
  uint32_t first, count, span;
} Seen;

INLINE Seen seen_by(const Worker *worker, const Attention *op, uint32_t index) {
  uint32_t position = ((Row *)row_of(worker, &op->batch, index))->position;
  uint32_t first = oldest(op, position - (present(&op->ahead) ? *(uint32_t *)row_of(worker, &op->ahead, index) : 0));
  uint32_t count = position + 1 - first + (present(&op->chosen) ? *(uint32_t *)row_of(worker, &op->chosen, index) : 0);
  return (Seen){first, count, groups_of(op->spans * CHUNK, count) * CHUNK};
}

static void attend_chunk(Partial *out, const float *q, const float *keys, const float *values, uint32_t cells,
                         uint32_t head, float scale) {
  float scores[CHUNK], top = out->top;
  for (uint32_t first = 0; first < cells; first += 4) {
    Floats sums[4] = {0};
    for (uint32_t i = 0; i < head; i += LANES) {
      Floats query = load_at(F32, q, i, head);
      UNROLLED for (uint32_t n = 0; n < 4; n++)
        sums[n] = multiply_add(query, load(keys + (first + n) * padded(head) + i), sums[n]);
    }
    UNROLLED for (uint32_t n = 0; n < 4; n++) scores[first + n] = lane_sum(sums[n]) * scale;
  }
  for (uint32_t i = 0; i < cells; i++) top = scores[i] > top ? scores[i] : top;
  for (uint32_t i = cells; i < CHUNK; i++) scores[i] = -INFINITE;

  Floats keep = exponential(splat(out->top - top)), total = splat(0);
  for (uint32_t i = 0; i < CHUNK; i += LANES) {
    Floats weights = exponential(load(scores + i) - top);
    store(scores + i, weights);
    total += weights;
  }
  out->top = top;
  out->total = out->total * keep[0] + lane_sum(total);
  for (uint32_t i = 0; i < head; i += LANES) {
    Floats sums[4] = {load(out->mixed + i) * keep};
    const float *column = values + i;
    uint32_t cell = 0;
    for (; cell + 4 <= cells; cell += 4)
      UNROLLED for (uint32_t n = 0; n < 4; n++)
        sums[n] = multiply_add(splat(scores[cell + n]), load(column + (cell + n) * padded(head)), sums[n]);
    for (; cell < cells; cell++)
      sums[0] = multiply_add(splat(scores[cell]), load(column + cell * padded(head)), sums[0]);
    store(out->mixed + i, (sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
}

static void attend_span(const Worker *worker, const Attention *op, uint32_t index, uint32_t kv, uint32_t span) {
  Seen seen = seen_by(worker, op, index);
  uint32_t head = width_of(&op->keys), group = width_of(&op->q) / head / op->keys.shape[1];
  uint32_t start = seen.first + span * seen.span, end = least(start + seen.span, seen.first + seen.count);
  float *keys = own_space(worker), *values = keys + CHUNK * padded(head), *q = row_of(worker, &op->q, index);
  for (uint32_t first = start; first < end; first += CHUNK) {
    uint32_t cells = least(CHUNK, end - first);
    gather(worker, op, keys, &op->keys, index, kv, first, cells);
    gather(worker, op, values, &op->values, index, kv, first, cells);
    for (uint32_t query = kv * group; query < (kv + 1) * group; query++) {
      Partial *out = partial_of(worker, op, index, query, span);
      if (first == start) {
        __builtin_memset(out, 0, sizeof *out + padded(head) * sizeof(float));
        bool sink = span == 0 && present(&op->sinks);
        out->top = sink ? number_at(worker, &op->sinks, query) : -INFINITE;
        out->total = sink;
      }
      attend_chunk(out, q + query * head, keys, values, cells, head, op->scale);
    }
  }
}

INLINE uint32_t spans_of(Seen seen) { return groups_of(seen.span, seen.count); }

static void merge_spans(const Worker *worker, const Attention *op, uint32_t index, uint32_t query) {
  uint32_t head = width_of(&op->keys), spans = spans_of(seen_by(worker, op, index));
  const Partial *parts[SPANS];
  float top = -INFINITE, total = 0, weights[SPANS], *y = (float *)row_of(worker, &op->y, index) + query * head;
  TOUCH(worker, false, y, head * sizeof *y);
  for (uint32_t span = 0; span < spans; span++) {
    parts[span] = partial_of(worker, op, index, query, span);
    top = parts[span]->top > top ? parts[span]->top : top;
  }
  for (uint32_t span = 0; span < spans; span++) {
    weights[span] = exponential(splat(parts[span]->top - top))[0];
    total += weights[span] * parts[span]->total;
  }
  for (uint32_t i = 0; i < head; i += LANES) {
    Floats sum = splat(0);
    for (uint32_t span = 0; span < spans; span++)
      sum = multiply_add(splat(weights[span]), load(parts[span]->mixed + i), sum);
    store_some(y + i, sum / total, head - i);
  }
}

static void attention(const Worker *worker, const Attention *op) {
  uint32_t rows = worker->rows, kv_heads = op->keys.shape[1], heads = width_of(&op->q) / width_of(&op->keys);
  if (op->consecutive) {
    uint32_t tiles = groups_of(QUERIES, rows * heads / kv_heads);
    FOR_SHARE(item, tiles * kv_heads, worker)  // the longest first, so that threads finish together
      attend_tile(worker, op, item % kv_heads, (tiles - 1 - item / kv_heads) * QUERIES);
    return;
  }
  uint32_t spans = 0;
  for (uint32_t index = 0; index < rows; index++) spans = most(spans, spans_of(seen_by(worker, op, index)));
  FOR_SHARE(item, rows * spans * kv_heads, worker)
    attend_span(worker, op, item / kv_heads / spans, item % kv_heads, item / kv_heads % spans);
  team_barrier(worker->team);
  for (uint32_t item = worker->index; item < rows * heads; item += worker->team->threads)
    merge_spans(worker, op, item / heads, item % heads);
}
