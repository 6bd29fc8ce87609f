// What every op needs to read its instruction. An instruction is its opcode, its length in words and then the struct
// that generated.h has for its row of webgguf/graph/ops.py.
#pragma once

#include "generated.h"

// The records of webgguf/step.py.
typedef struct { int32_t token; uint32_t position, cell, done; } Row;
typedef struct {
  float temperature;
  uint32_t top_k;
  float top_p, min_p, penalty;
  uint32_t seed_low, seed_high, stop_at_end;
} Sampling;

// The first buffers are the core's own, and hold nothing from one instruction to the next.
INLINE void *shared_space(const Worker *worker) { return worker->team->buffers[0]; }
INLINE void *own_space(const Worker *worker) { return worker->team->buffers[1 + worker->index]; }

INLINE bool present(const View *view) { return view->buffer != 0; }
INLINE uint32_t width_of(const View *view) { return view->shape[3]; }
INLINE size_t size_of(uint32_t type) { return type == F16 || type == BF16 ? 2 : type == I64 ? 8 : 4; }

// A cache may be Q8_0, as a file has it: blocks of 32 signed bytes, each after its f16 scale.
INLINE size_t bytes_of(uint32_t type, size_t count) {
  return type == Q8_0 ? count / 32 * Q8_0_BYTES : count * size_of(type);
}

INLINE void *element(const Worker *worker, const View *view, size_t index) {
  return worker->team->buffers[view->buffer] + bytes_of(view->type, view->offset + index);
}

INLINE void *row_of(const Worker *worker, const View *view, size_t row) {
  return element(worker, view, row * view->strides[2]);
}

INLINE void *cell_of(const Worker *worker, const View *cache, size_t head, size_t cell) {
  return element(worker, cache, head * cache->strides[1] + cell * cache->strides[2]);
}

INLINE Row located(const Worker *worker, Row row, const Locate *op) {
  uint32_t sequence = row.cell / op->context;
  if (present(&op->shifts)) {
    row.position += *(uint32_t *)row_of(worker, &op->shifts, sequence);
  } else if (op->ring) {
    row.cell = sequence * op->ring + row.position % op->ring;
  } else {
    bool ends_block = (row.position + 1) % op->ratio == 0;
    row.cell = ends_block ? sequence * (op->context / op->ratio) + row.position / op->ratio : UINT32_MAX;
    row.position -= row.position % op->ratio;
  }
  return row;
}

// The operands of `steer` for one row.
typedef struct {
  const float *logits, *bias;
  const uint32_t *banned;
  int32_t *counts;
  float presence, frequency;
  uint32_t token;
} Steering;

INLINE Steering steering_of(const Worker *worker, const Steer *op, size_t index) {
  const Row *row = (const Row *)row_of(worker, &op->batch, index);
  uint32_t own = row->cell / op->context;
  const float *penalties = (const float *)row_of(worker, &op->penalties, own);
  Steering steering = {(const float *)row_of(worker, &op->logits, index), (const float *)row_of(worker, &op->bias, own),
                       (const uint32_t *)row_of(worker, &op->banned, own), (int32_t *)row_of(worker, &op->counts, own),
                       penalties[0], penalties[1], (uint32_t)row->token};
  return steering;
}

INLINE float steered(Steering row, uint32_t id) {
  if (id == row.token) row.counts[id]++;
  float penalty = row.counts[id] > 0 ? row.presence + row.frequency * (float)row.counts[id] : 0;
  return row.banned[id / 32] >> id % 32 & 1 ? -__builtin_inff() : row.logits[id] + row.bias[id] - penalty;
}

INLINE uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }
INLINE uint32_t most(uint32_t a, uint32_t b) { return a > b ? a : b; }
INLINE uint32_t groups_of(uint32_t size, uint32_t count) { return (count + size - 1) / size; }

// Rows of an encoder's batch.
typedef struct { uint32_t first, end; } Bounds;

INLINE Bounds rows_seen(const Worker *worker, const PackedAttention *op, uint32_t row) {
  Bounds text = *(const Bounds *)row_of(worker, &op->bounds, row);
  uint32_t far = op->window ? op->window - 1 : text.end;
  Bounds seen = {most(text.first, row - least(row, far)), least(text.end, row + 1 + (op->causal ? 0 : far))};
  return seen;
}
