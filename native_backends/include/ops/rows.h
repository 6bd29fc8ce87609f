// The ops that make one pass over their rows.
#pragma once

#include "numbers.h"

enum { FILL_RUN = 1 << 16 };  // elements that a thread takes at a time

static void fill(const Worker *worker, const Fill *op) {
  const uint32_t *shape = op->target.shape;
  size_t total = (size_t)shape[0] * shape[1] * shape[2] * shape[3];
  float value = op->value;
  uint16_t half = op->target.type == F16 ? to_f16(value, false) : to_bf16(value);
  FOR_SHARE(run, (total + FILL_RUN - 1) / FILL_RUN, worker) {
    size_t first = (size_t)run * FILL_RUN, count = total - first < FILL_RUN ? total - first : FILL_RUN;
    void *to = element(worker, &op->target, first);
    if (op->target.type == F32) for (size_t i = 0; i < count; i++) ((float *)to)[i] = value;
    else for (size_t i = 0; i < count; i++) ((uint16_t *)to)[i] = half;
  }
}

INLINE void *row_at(const Worker *worker, const View *view, size_t b, size_t a, size_t row) {
  return element(worker, view, b * view->strides[0] + a * view->strides[1] + row * view->strides[2]);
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
    for (uint32_t i = 0; i < width; i += LANES) {
      float values[LANES];
      store(values, load_at(source->type, from, i, width));
      store_as(target->type, to + i * size_of(target->type), values, least(LANES, width - i), op->saturate);
    }
  }
}

static void map(const Worker *worker, const Map *op) {
  uint32_t width = width_of(&op->a);
  FOR_SHARE(row, worker->rows, worker) {
    float *y = row_of(worker, &op->y, row);
    for (uint32_t i = 0; i < width; i += LANES) {
      Floats a = load_at(F32, row_of(worker, &op->a, row), i, width);
      Floats b = load_at(op->b.type, row_of(worker, &op->b, row), i, width);
      store_some(y + i, op->gated ? silu(a) * b : a + b, width - i);
    }
  }
}

// RMS norm of as many elements as `weight` has.
static void normalize(const Worker *worker, float *y, const float *x, const View *weight, float epsilon) {
  uint32_t width = width_of(weight), type = weight->type;
  const void *weights = element(worker, weight, 0);
  Floats squares = splat(0);
  for (uint32_t i = 0; i < width; i += LANES) {
    Floats values = load_at(F32, x, i, width);
    squares = multiply_add(values, values, squares);
  }
  float scale = 1 / __builtin_sqrtf(lane_sum(squares) / (float)width + epsilon);
  for (uint32_t i = 0; i < width; i += LANES)
    store_some(y + i, load_at(F32, x, i, width) * scale * load_at(type, weights, i, width), width - i);
}

static void norm(const Worker *worker, const Norm *op) {
  FOR_SHARE(row, worker->rows, worker) {
    float *x = row_of(worker, &op->x, row), *y = row_of(worker, &op->y, row);
    for (uint32_t i = 0; i < width_of(&op->x); i += width_of(&op->weight))
      normalize(worker, y + i, x + i, &op->weight, op->epsilon);
  }
}
