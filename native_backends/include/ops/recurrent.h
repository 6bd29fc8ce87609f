// The ops that carry a ring from each row to the next. A thread owns some channels, or a head, through all the rows.
#pragma once

#include "ops/rows.h"

enum { CHANNELS = 64 };  // that a thread takes at a time: whole cache lines on every target

// The cell of the token `age` before a row's, in a ring of `cells`.
INLINE float *cell_back(const Worker *worker, const View *ring, const Row *row, uint32_t cells, uint32_t age) {
  return row_of(worker, ring, row->cell - row->position % cells + (row->position - age) % cells);
}

static void convolve_lanes(const Worker *worker, const CausalConv *op, uint32_t at) {
  uint32_t width = width_of(&op->y), taps = width_of(&op->taps) / width;
  Floats by_age[MAX_TAPS];
  for (uint32_t age = 0; age < taps; age++) {
    float each[LANES] = {0};
    for (uint32_t lane = 0; lane < least(LANES, width - at); lane++) {
      size_t tap = (at + lane + 1) * taps - 1 - age;
      each[lane] = op->taps.type == F32 ? *(float *)element(worker, &op->taps, tap) : number_at(worker, &op->taps, tap);
    }
    by_age[age] = load(each);
  }
  Floats bias = present(&op->bias) ? load_at(op->bias.type, element(worker, &op->bias, 0), at, width) : splat(0);
  for (uint32_t index = 0; index < worker->rows; index++) {
    const Row *row = row_of(worker, &op->batch, index);
    Floats input = load_at(F32, row_of(worker, &op->x, index), at, width), sum = bias;
    if (present(&op->before)) input *= load_at(F32, row_of(worker, &op->before, index), at, width);
    store_some(cell_back(worker, &op->ring, row, taps, 0) + at, input, width - at);
    for (uint32_t age = 0; age < least(taps, row->position + 1); age++)
      sum = multiply_add(by_age[age], load_at(F32, cell_back(worker, &op->ring, row, taps, age), at, width), sum);
    if (op->silu) sum *= sigmoid(sum);
    if (present(&op->after)) sum *= load_at(F32, row_of(worker, &op->after, index), at, width);
    store_some((float *)row_of(worker, &op->y, index) + at, sum, width - at);
  }
}

static void causal_conv(const Worker *worker, const CausalConv *op) {
  FOR_SHARE(item, groups_of(CHANNELS, width_of(&op->y)), worker)
    for (uint32_t at = item * CHANNELS; at < least((item + 1) * CHANNELS, width_of(&op->y)); at += LANES)
      convolve_lanes(worker, op, at);
}

// One token through one head's memory, whose rows go with the key's elements.
static void delta_step(const Worker *worker, const GatedDelta *op, uint32_t index, uint32_t head) {
  const Row *row = row_of(worker, &op->batch, index);
  uint32_t width = width_of(&op->ring), keys = (width_of(&op->qkv) - width_of(&op->y)) / 2;
  const float *qkv = row_of(worker, &op->qkv, index), *q = qkv + head * width % keys, *k = q + keys;
  const float *alpha = row_of(worker, &op->alpha, index), *beta = row_of(worker, &op->beta, index);
  float *memory = element(worker, &op->ring, ((size_t)row->cell * op->ring.shape[1] + head) * width * width);
  float *y = (float *)row_of(worker, &op->y, index) + head * width;
  if (row->position == 0 && !row->done) __builtin_memset(memory, 0, width * width * sizeof *memory);

  float rate = number_at(worker, &op->rates, head) * softplus(alpha[head] + number_at(worker, &op->bias, head));
  float decay = row->done ? 1 : exponential(at_most(splat(rate), 80))[0];
  float key_scale = 1 / __builtin_sqrtf(dot(k, k, width) + op->epsilon);
  float query_scale = 1 / __builtin_sqrtf((dot(q, q, width) + op->epsilon) * (float)width);
  float strength = row->done ? 0 : sigmoid(splat(beta[head]))[0] * key_scale;
  for (uint32_t at = 0; at < width; at += LANES) {
    Floats recalled[4] = {0}, read[4] = {0};
    for (uint32_t first = 0; first < width; first += 4)
      UNROLLED for (uint32_t n = 0; n < 4; n++)
        recalled[n] =
            multiply_add(load_at(F32, memory + (first + n) * width, at, width), splat(k[first + n]), recalled[n]);
    Floats known = ((recalled[0] + recalled[1]) + (recalled[2] + recalled[3])) * (decay * key_scale);
    Floats change = (load_at(F32, qkv + 2 * keys + head * width, at, width) - known) * strength;
    for (uint32_t first = 0; first < width; first += 4) {
      UNROLLED for (uint32_t n = 0; n < 4; n++) {
        float *line = memory + (first + n) * width;
        Floats updated = multiply_add(change, splat(k[first + n]), load_at(F32, line, at, width) * decay);
        store_some(line + at, updated, width - at);
        read[n] = multiply_add(updated, splat(q[first + n]), read[n]);
      }
    }
    store_some(y + at, ((read[0] + read[1]) + (read[2] + read[3])) * query_scale, width - at);
  }
}

static void gated_delta(const Worker *worker, const GatedDelta *op) {
  FOR_SHARE(head, op->ring.shape[1], worker)
    for (uint32_t index = 0; index < worker->rows; index++) delta_step(worker, op, index, head);
}

// One token through one head's memory, whose rows go with the elements of B and C.
static void ssm_step(const Worker *worker, const SsmScan *op, uint32_t index, uint32_t head) {
  const Row *row = row_of(worker, &op->batch, index);
  uint32_t heads = op->ring.shape[1], state = op->ring.shape[2], width = width_of(&op->ring);
  const float *xbc = row_of(worker, &op->xbc, index), *dt = row_of(worker, &op->dt, index);
  const float *b = xbc + heads * width + head / (heads / op->groups) * state, *c = b + op->groups * state;
  const float *gate = (float *)row_of(worker, &op->gate, index) + head * width;
  float *memory = element(worker, &op->ring, ((size_t)row->cell * heads + head) * state * width);
  float *y = (float *)row_of(worker, &op->y, index) + head * width;
  if (row->position == 0 && !row->done) __builtin_memset(memory, 0, state * width * sizeof *memory);

  float interval = row->done ? 0 : softplus(dt[head] + number_at(worker, &op->bias, head));
  float decay = exponential(at_most(splat(number_at(worker, &op->rates, head) * interval), 80))[0];
  for (uint32_t at = 0; at < width; at += LANES) {
    Floats x = load_at(F32, xbc + head * width, at, width), change = x * interval;
    Floats z = load_at(F32, gate, at, width), read[4] = {x * number_at(worker, &op->skip, head)};
    for (uint32_t first = 0; first < state; first += 4) {
      UNROLLED for (uint32_t n = 0; n < 4; n++) {
        float *line = memory + (first + n) * width;
        Floats updated = multiply_add(change, splat(b[first + n]), load_at(F32, line, at, width) * decay);
        store_some(line + at, updated, width - at);
        read[n] = multiply_add(updated, splat(c[first + n]), read[n]);
      }
    }
    store_some(y + at, ((read[0] + read[1]) + (read[2] + read[3])) * z * sigmoid(z), width - at);
  }
}

static void ssm_scan(const Worker *worker, const SsmScan *op) {
  FOR_SHARE(head, op->ring.shape[1], worker)
    for (uint32_t index = 0; index < worker->rows; index++) ssm_step(worker, op, index, head);
}

// A cell of the ring is a token's values and then its gates.
static void compress_lanes(const Worker *worker, const Compress *op, uint32_t index, uint32_t at) {
  const Row *row = row_of(worker, &op->batch, index);
  uint32_t width = width_of(&op->y), wide = width_of(&op->x), cells = op->halves * op->ratio, count = width - at;
  float *newest = cell_back(worker, &op->ring, row, cells, 0);
  for (uint32_t i = at; i < wide; i += width) {
    Floats gate = load_some(F32, (float *)row_of(worker, &op->gate, index) + i, count);
    store_some(newest + i, load_some(F32, (float *)row_of(worker, &op->x, index) + i, count), count);
    store_some(newest + wide + i, gate + load_some(F32, (float *)row_of(worker, &op->bias, index) + i, count), count);
  }
  Floats top = splat(-INFINITE), mass = splat(0), sum = splat(0);
  uint32_t pooled = (row->position + 1) % op->ratio ? 0 : least(cells, row->position + 1);
  for (uint32_t age = 0; age < pooled; age++) {
    const float *values = cell_back(worker, &op->ring, row, cells, age) + (age < op->ratio ? wide - width : 0) + at;
    Floats logit = load_some(F32, values + wide, count), fade = exponential(top - larger(top, logit));
    top = larger(top, logit);
    Floats weight = exponential(logit - top);
    mass = multiply_add(mass, fade, weight);
    sum = multiply_add(sum, fade, weight * load_some(F32, values, count));
  }
  store_some((float *)row_of(worker, &op->y, index) + at, pooled ? sum / mass : sum, count);
}

static void compress(const Worker *worker, const Compress *op) {
  FOR_SHARE(item, groups_of(CHANNELS, width_of(&op->y)), worker)
    for (uint32_t index = 0; index < worker->rows; index++)
      for (uint32_t at = item * CHANNELS; at < least((item + 1) * CHANNELS, width_of(&op->y)); at += LANES)
        compress_lanes(worker, op, index, at);
}
