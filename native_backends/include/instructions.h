// The words of a Program, as webgguf/compiler/encoding.py writes them. An instruction is its opcode, its length in
// words and then one of these structs. webgguf/backends/reference and compiler/fuse.py say what each computes.
#pragma once

#include "core.h"

// Each op has a struct, and a function of its name in ops/. The order gives the opcodes.
#define OPS(X)               \
  X(interleave, Interleave)  \
  X(get_rows, GetRows)       \
  X(set_rows, SetRows)       \
  X(fill, Fill)              \
  X(copy, Copy)              \
  X(columns, Columns)        \
  X(map, Map)                \
  X(norm, Norm)              \
  X(project, Project)        \
  X(project_id, Project)     \
  X(rope, Rope)              \
  X(locate, Locate)          \
  X(attention, Attention)    \
  X(route, Route)            \
  X(mix, Mix)                \
  X(causal_conv, CausalConv) \
  X(gated_delta, GatedDelta) \
  X(compress, Compress)      \
  X(index_score, IndexScore) \
  X(top_k, TopK)             \
  X(hc_pre, HcPre)           \
  X(hc_comb, HcComb)         \
  X(hc_post, HcPost)         \
  X(steer, Steer)            \
  X(logprobs, Logprobs)      \
  X(sample, Sample)          \
  X(advance, Advance)

enum { F32 = 0, F16 = 1, CACHE_Q8_0 = 8, I32 = 26, I64 = 27, BF16 = 30 };  // types go by their GGUF ids
enum { MAX_PARTS = 4, MAX_HEAD = 512, MAX_EXPERTS = 1024, MAX_TAPS = 16, STREAMS = 4 };
enum { NO_FUNCTION, ADD, MUL, DIV, CAP, EXP_MUL, SILU_MUL, GELU_MUL, SIGMOID_MUL, SOFTMAX, SQRT_SOFTPLUS };

// Counted in elements, and padded on the left to four axes. An operand that is absent is all zeros.
typedef struct {
  uint32_t buffer, type, offset, shape[4], strides[4];
} View;

typedef struct { View matrix; uint32_t block, field_count, fields[]; } Interleave;
typedef struct { View table, index, y; uint32_t cyclic; } GetRows;
typedef struct { View source, index, target; uint32_t saturate; } SetRows;
typedef struct { View target; float value; } Fill;
typedef struct { View source, batch, target; uint32_t context; } Copy;
typedef struct { View x, y; uint32_t start, count; } Columns;
typedef struct { View a, b, y; uint32_t function; float limit; } Map;
typedef struct { View x, weight, residual, y; float epsilon; } Norm;
typedef struct { View weight, bias, y; } Part;
typedef struct {
  View x, norm, residual, ids;
  Part parts[MAX_PARTS];
  float epsilon;
  uint32_t function;
  float limit;
} Project;
typedef struct {
  View x, x_norm, y, batch, turns, factors, k, k_norm, v, keys, values;
  float epsilon, magnitude;
  uint32_t head_dim, adjacent, start, backwards;
} Rope;
typedef struct { View batch, y; uint32_t context, ring, ratio; } Locate;
typedef struct {
  View q, keys, values, batch, sinks, entries, chosen, y;
  float scale;
  uint32_t consecutive, window, ring, spans;
} Attention;
typedef struct { View logits, bias, scales, table, batch, ids, y; float scale; uint32_t function; } Route;
typedef struct { View x, weights, residual, y; } Mix;
typedef struct { View x, taps, batch, before, after, ring, y; uint32_t consecutive, silu; } CausalConv;
typedef struct { View qkv, alpha, beta, rates, bias, batch, ring, y; float epsilon; uint32_t consecutive; } GatedDelta;
typedef struct { View x, gate, bias, batch, ring, y; uint32_t consecutive, ratio, halves; } Compress;
typedef struct { View q, weights, keys, batch, y; uint32_t context, ratio; } IndexScore;
typedef struct { View scores, batch, y; uint32_t context, ratio; } TopK;
typedef struct { View x, m, scale, base, shares, y; float epsilon; uint32_t iterations; } HcPre;
typedef struct { View m, scale, base, y; float epsilon; uint32_t iterations; } HcComb;
typedef struct { View branch, x, shares, y; } HcPost;
typedef struct { View logits, batch, banned, bias, penalties, counts, y; uint32_t context; } Steer;
typedef struct { View logits, token, y; } Logprobs;
typedef struct { View batch, history, settings, logits, token; } Sample;
typedef struct { View token, settings, batch, history; uint32_t end_count; int32_t end_ids[]; } Advance;

// The records of webgguf/step.py.
typedef struct { int32_t token; uint32_t position, cell, done; } Row;
typedef struct {
  float temperature;
  uint32_t top_k;
  float top_p, min_p, penalty;
  uint32_t seed_low, seed_high, stop_at_end;
} Sampling;
enum { NOT_FINITE = -1, PENALTY_WINDOW = 64 };

// The first buffers are the core's own, and hold nothing from one instruction to the next.
INLINE void *shared_space(const Worker *worker) { return worker->team->buffers[0]; }
INLINE void *own_space(const Worker *worker) { return worker->team->buffers[1 + worker->index]; }

INLINE bool present(const View *view) { return view->buffer != 0; }
INLINE uint32_t width_of(const View *view) { return view->shape[3]; }
INLINE size_t size_of(uint32_t type) { return type == F16 || type == BF16 ? 2 : type == I64 ? 8 : 4; }

// A cache may be Q8_0, as a file has it: blocks of 32 signed bytes, each after its f16 scale.
INLINE size_t bytes_of(uint32_t type, size_t count) {
  return type == CACHE_Q8_0 ? count / 32 * 34 : count * size_of(type);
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

INLINE Row located(Row row, const Locate *op) {
  uint32_t sequence = row.cell / op->context;
  if (op->ring) {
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
