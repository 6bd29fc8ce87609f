// The words of a Program, as webgguf/compiler/encoding.py writes them. An instruction is its opcode, its length in
// words and then one of these structs. webgguf/backends/reference.py and compiler/fuse.py say what each computes.
#pragma once

#include "core.h"

// Each op has a struct, and a function of its name in ops/. The order gives the opcodes.
#define OPS(X)                \
  X(interleave, Interleave)   \
  X(get_rows, GetRows)        \
  X(set_rows, SetRows)        \
  X(fill, Fill)               \
  X(map, Map)                 \
  X(norm, Norm)               \
  X(project, Project)         \
  X(rope, Rope)               \
  X(attention, Attention)     \
  X(sample, Sample)           \
  X(advance, Advance)

enum { F32 = 0, F16 = 1, I32 = 26, I64 = 27, BF16 = 30 };  // types go by their GGUF ids
enum { MAX_PARTS = 3, MAX_HEAD = 512 };

// Counted in elements, and padded on the left to four axes. An operand that is absent is all zeros.
typedef struct {
  uint32_t buffer, type, offset, shape[4], strides[4];
} View;

typedef struct { View matrix; uint32_t block, field_count, fields[]; } Interleave;
typedef struct { View table, index, y; } GetRows;
typedef struct { View source, index, target; uint32_t saturate; } SetRows;
typedef struct { View target; float value; } Fill;
typedef struct { View a, b, y; uint32_t gated; } Map;
typedef struct { View x, weight, y; float epsilon; } Norm;
typedef struct { View weight, bias, y; } Part;
typedef struct { View x, norm, residual; Part parts[MAX_PARTS]; float epsilon; uint32_t gated; } Project;
typedef struct {
  View x, x_norm, y, batch, turns, factors, k, k_norm, v, keys, values;
  float epsilon;
  uint32_t head, adjacent;
} Rope;
typedef struct { View q, keys, values, batch, y; float scale; uint32_t consecutive; } Attention;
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

INLINE void *element(const Worker *worker, const View *view, size_t index) {
  return worker->team->buffers[view->buffer] + (view->offset + index) * size_of(view->type);
}

INLINE void *row_of(const Worker *worker, const View *view, size_t row) {
  return element(worker, view, row * view->strides[2]);
}

INLINE void *cell_of(const Worker *worker, const View *cache, size_t head, size_t cell) {
  return element(worker, cache, head * cache->strides[1] + cell * cache->strides[2]);
}

INLINE uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }
INLINE uint32_t most(uint32_t a, uint32_t b) { return a > b ? a : b; }
INLINE uint32_t groups_of(uint32_t size, uint32_t count) { return (count + size - 1) / size; }
