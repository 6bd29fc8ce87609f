// The ops that make one pass over their rows.
#pragma once

#include "numbers.h"

enum { FILL_RUN = 1 << 16 };  // elements that a thread takes at a time

INLINE size_t elements_of(const View *view) {
  return (size_t)view->shape[0] * view->shape[1] * view->shape[2] * view->shape[3];
}

static void fill(const Worker *worker, const Fill *op) {
  size_t total = elements_of(&op->target);
  float value = op->value;
  uint16_t half = op->target.type == F16 ? to_f16(value, false) : to_bf16(value);
  FOR_SHARE(run, (total + FILL_RUN - 1) / FILL_RUN, worker) {
    size_t first = (size_t)run * FILL_RUN, count = total - first < FILL_RUN ? total - first : FILL_RUN;
    void *to = element(worker, &op->target, first);
    if (op->target.type == Q8_0) __builtin_memset(to, 0, bytes_of(Q8_0, count));  // it is only cleared
    else if (op->target.type == F32) for (size_t i = 0; i < count; i++) ((float *)to)[i] = value;
    else for (size_t i = 0; i < count; i++) ((uint16_t *)to)[i] = half;
  }
}

INLINE void *row_at(const Worker *worker, const View *view, size_t b, size_t a, size_t row) {
  return element(worker, view, b * view->strides[0] + a * view->strides[1] + row * view->strides[2]);
}

static void store_block(uint8_t *to, const float *from) {
  uint32_t top = 0;
  for (int i = 0; i < 32; i++) top = most(top, bits_of(from[i]) & 0x7fffffff);
  float scale = float_of(top) / 127, inverse = scale > 0x1p-126f ? 1 / scale : 0;
  *(uint16_t *)to = to_f16(scale, true);
  for (int i = 0; i < 32; i++) to[2 + i] = (uint8_t)bits_of(from[i] * inverse + ROUNDER);
}

static void set_rows(const Worker *worker, const SetRows *op) {
  const View *source = &op->source, *index = &op->index, *target = &op->target;
  uint32_t rows = worker->rows, width = width_of(source);
  FOR_SHARE(item, source->shape[0] * source->shape[1] * rows, worker) {
    uint32_t row = item % rows, a = item / rows % source->shape[1], b = item / rows / source->shape[1];
    const void *entry = element(worker, index, b % index->shape[1] * index->strides[1] +
                                               a % index->shape[2] * index->strides[2] + row * index->strides[3]);
    int64_t place = index->type == I64 ? *(const int64_t *)entry : *(const int32_t *)entry;
    if (place < 0 || place >= target->shape[2]) continue;
    const void *from = row_at(worker, source, b, a, row);
    uint8_t *to = row_at(worker, target, b, a, (size_t)place);
    if (target->type == Q8_0) {
      for (uint32_t i = 0; i < width; i += 32) store_block(to + bytes_of(Q8_0, i), (const float *)from + i);
      continue;
    }
    for (uint32_t i = 0; i < width; i += LANES) {
      float values[LANES];
      store(values, load_at(source->type, from, i, width));
      store_as(target->type, to + i * size_of(target->type), values, least(LANES, width - i), op->saturate);
    }
  }
}

static void copy(const Worker *worker, const Copy *op) {
  size_t sequence = ((Row *)row_of(worker, &op->batch, 0))->cell / op->context, length = width_of(&op->target);
  uint32_t runs = groups_of(FILL_RUN, length);
  FOR_SHARE(item, op->target.shape[1] * runs, worker) {
    size_t done = (size_t)(item % runs) * FILL_RUN, bytes = bytes_of(op->target.type, least(FILL_RUN, length - done));
    size_t first = (size_t)(item / runs) * op->target.strides[1] + sequence * length + done;
    void *to = element(worker, &op->target, first);
    if (present(&op->source)) __builtin_memcpy(to, element(worker, &op->source, first), bytes);
    else __builtin_memset(to, 0, bytes);
  }
}

static void columns(const Worker *worker, const Columns *op) {
  FOR_SHARE(row, worker->rows, worker) {
    float *x = row_of(worker, &op->x, row), *y = row_of(worker, &op->y, row);
    for (uint32_t at = 0; at < width_of(&op->y); at += op->count)
      __builtin_memcpy(y + at, x + op->start, op->count * sizeof *x);
  }
}

static void locate(const Worker *worker, const Locate *op) {
  FOR_SHARE(index, worker->rows, worker) {
    *(Row *)row_of(worker, &op->y, index) = located(worker, *(Row *)row_of(worker, &op->batch, index), op);
  }
}

static void map(const Worker *worker, const Map *op) {
  bool has_b = present(&op->b);
  uint32_t width = width_of(&op->a), run = has_b ? width / width_of(&op->b) : width, end = run == 1 ? width : run;
  FOR_SHARE(row, worker->rows, worker) {
    for (uint32_t first = 0; first < width; first += end) {
      float *a = (float *)row_of(worker, &op->a, row) + first, *y = (float *)row_of(worker, &op->y, row) + first;
      Floats b = splat(has_b ? number_at(worker, &op->b, row * op->b.strides[2] + first / run) : 1);
      for (uint32_t i = 0; i < end; i += LANES) {
        if (has_b && run == 1) b = load_at(op->b.type, row_of(worker, &op->b, row), i, width);
        store_some(y + i, combine(op->function, op->limit, load_at(F32, a, i, end), b), end - i);
      }
    }
  }
}

// y += weight * x
INLINE void accumulate(float *y, const float *x, float weight, uint32_t width) {
  for (uint32_t i = 0; i < width; i += LANES)
    store_some(y + i, multiply_add(splat(weight), load_at(F32, x, i, width), load_at(F32, y, i, width)), width - i);
}

INLINE float dot(const float *a, const float *b, uint32_t width) {
  Floats sum = splat(0);
  for (uint32_t i = 0; i < width; i += LANES)
    sum = multiply_add(load_at(F32, a, i, width), load_at(F32, b, i, width), sum);
  return lane_sum(sum);
}

// RMS norm of as many elements as `weight` has.
static void normalize(const Worker *worker, float *y, const float *x, const View *weight, float epsilon) {
  uint32_t width = width_of(weight), type = weight->type;
  const void *weights = element(worker, weight, 0);
  float scale = 1 / __builtin_sqrtf(dot(x, x, width) / (float)width + epsilon);
  for (uint32_t i = 0; i < width; i += LANES)
    store_some(y + i, load_at(F32, x, i, width) * scale * load_at(type, weights, i, width), width - i);
}

static void norm(const Worker *worker, const Norm *op) {
  FOR_SHARE(row, worker->rows, worker) {
    float *x = row_of(worker, &op->x, row), *y = row_of(worker, &op->y, row);
    for (uint32_t i = 0; i < width_of(&op->x); i += width_of(&op->weight))
      normalize(worker, y + i, x + i, &op->weight, op->epsilon);
    if (present(&op->residual)) accumulate(y, row_of(worker, &op->residual, row), 1, width_of(&op->y));
  }
}
