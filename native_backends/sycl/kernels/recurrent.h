// The ops that carry a ring from each row to the next. A work-item owns a channel through all the rows, in order, and
// finds each row's ring anew, so the rows may be of one sequence or of several.
#pragma once

#include "kernel.h"

// The cell of the token `age` before a row's, in a ring of `cells`.
INLINE float *cell_back(const Worker *worker, const View &ring, Row row, uint32_t cells, uint32_t age) {
  return line(worker, ring, row.cell - row.position % cells + (row.position - age) % cells);
}

KERNEL(causal_conv, CausalConv) {
  size_t at = grid_column(), width = width_of(&op->y), taps = width_of(&op->taps) / width;
  if (at >= width) return;
  for (uint32_t index = 0; index < worker->rows; index++) {
    Row row = *line<Row>(worker, op->batch, index);
    float before = present(&op->before) ? line(worker, op->before, index)[at] : 1;
    float sum = present(&op->bias) ? number_at(worker, op->bias, at) : 0;
    cell_back(worker, op->ring, row, taps, 0)[at] = line(worker, op->x, index)[at] * before;
    for (uint32_t age = 0; age < least(taps, row.position + 1); age++)
      sum += number_at(worker, op->taps, (at + 1) * taps - 1 - age) * cell_back(worker, op->ring, row, taps, age)[at];
    if (op->silu) sum *= sigmoid(sum);
    line(worker, op->y, index)[at] = present(&op->after) ? sum * line(worker, op->after, index)[at] : sum;
  }
}

// A sub-group owns 16 columns of one head's memory, whose rows go with the key's elements.
KERNEL(gated_delta, GatedDelta) {
  size_t width = width_of(&op->ring), keys = (width_of(&op->qkv) - width_of(&op->y)) / 2;
  size_t runs = groups_of(SUB_GROUP, width), head = worker->index / runs;
  size_t at = worker->index % runs * SUB_GROUP + lane();
  for (uint32_t index = 0; index < worker->rows; index++) {
    Row row = *line<Row>(worker, op->batch, index);
    const float *qkv = line(worker, op->qkv, index), *q = qkv + head * width % keys, *k = q + keys;
    float key_scale = sycl::rsqrt(dot(sub_group(), k, k, width) + op->epsilon);
    float query_scale = sycl::rsqrt((dot(sub_group(), q, q, width) + op->epsilon) * (float)width);
    if (at >= width) continue;

    float alpha = line(worker, op->alpha, index)[head] + number_at(worker, op->bias, head);
    float decay = row.done ? 1 : sycl::exp(at_most(number_at(worker, op->rates, head) * softplus(alpha), 80));
    float strength = row.done ? 0 : sigmoid(line(worker, op->beta, index)[head]) * key_scale;
    float *memory = (float *)element(worker, &op->ring, ((size_t)row.cell * op->ring.shape[1] + head) * width * width);
    if (row.position == 0 && !row.done)
      for (size_t i = 0; i < width; i++) memory[i * width + at] = 0;
    float recalled = 0, read = 0;
    for (size_t i = 0; i < width; i++) recalled += memory[i * width + at] * k[i];
    float change = (qkv[2 * keys + head * width + at] - recalled * decay * key_scale) * strength;
    for (size_t i = 0; i < width; i++) {
      float updated = memory[i * width + at] * decay + change * k[i];
      memory[i * width + at] = updated;
      read += updated * q[i];
    }
    line(worker, op->y, index)[head * width + at] = read * query_scale;
  }
}

// A work-item owns a column of one head's memory, whose rows go with the elements of B and C.
KERNEL(ssm_scan, SsmScan) {
  size_t at = grid_column(), heads = op->ring.shape[1], state = op->ring.shape[2], width = width_of(&op->ring);
  if (at >= heads * width) return;
  size_t head = at / width;
  for (uint32_t index = 0; index < worker->rows; index++) {
    Row row = *line<Row>(worker, op->batch, index);
    const float *xbc = line(worker, op->xbc, index);
    const float *b = xbc + heads * width + head / (heads / op->groups) * state, *c = b + op->groups * state;
    float *column = (float *)element(worker, &op->ring, (row.cell * heads + head) * state * width) + at % width;
    float interval = row.done ? 0 : softplus(line(worker, op->dt, index)[head] + number_at(worker, op->bias, head));
    float decay = sycl::exp(at_most(number_at(worker, op->rates, head) * interval, 80));
    float read = number_at(worker, op->skip, head) * xbc[at], z = line(worker, op->gate, index)[at];
    bool fresh = row.position == 0 && !row.done;
    for (size_t i = 0; i < state; i++) {
      column[i * width] = (fresh ? 0 : column[i * width] * decay) + xbc[at] * interval * b[i];
      read += column[i * width] * c[i];
    }
    line(worker, op->y, index)[at] = read * z * sigmoid(z);
  }
}

// A cell of the ring is a token's values and then its gates.
KERNEL(compress, Compress) {
  size_t at = grid_column(), width = width_of(&op->y), wide = width_of(&op->x), cells = op->halves * op->ratio;
  if (at >= width) return;
  for (uint32_t index = 0; index < worker->rows; index++) {
    Row row = *line<Row>(worker, op->batch, index);
    float *newest = cell_back(worker, op->ring, row, cells, 0);
    for (size_t i = at; i < wide; i += width) {
      newest[i] = line(worker, op->x, index)[i];
      newest[wide + i] = line(worker, op->gate, index)[i] + line(worker, op->bias, index)[i];
    }
    float top = -INFINITE, mass = 0, sum = 0;
    uint32_t pooled = (row.position + 1) % op->ratio ? 0 : least(cells, row.position + 1);
    for (uint32_t age = 0; age < pooled; age++) {
      const float *value = cell_back(worker, op->ring, row, cells, age) + (age < op->ratio ? wide - width : 0) + at;
      float higher = sycl::fmax(top, value[wide]), fade = sycl::exp(top - higher);
      float weight = sycl::exp(value[wide] - higher);
      mass = mass * fade + weight;
      sum = sum * fade + weight * *value;
      top = higher;
    }
    line(worker, op->y, index)[at] = pooled ? sum / mass : 0;
  }
}
