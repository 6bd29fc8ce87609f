// The ops that only encoders use.
#pragma once

#include "attention.h"

// A work-group owns a row.
KERNEL(layer_norm, LayerNorm) {
  size_t width = width_of(&op->x);
  float *x = line(worker, op->x), sum = 0, squares = 0;
  for (size_t i = member(); i < width; i += WORK_GROUP) sum += x[i];
  float mean = sum_over(work_group(), sum) / (float)width;
  for (size_t i = member(); i < width; i += WORK_GROUP) squares += (x[i] - mean) * (x[i] - mean);
  float scale = sycl::rsqrt(sum_over(work_group(), squares) / (float)width + op->epsilon);
  for (size_t i = member(); i < width; i += WORK_GROUP) {
    float bias = present(&op->bias) ? number_at(worker, op->bias, i) : 0;
    line(worker, op->y)[i] = (x[i] - mean) * scale * number_at(worker, op->weight, i) + bias;
  }
}

// A batch has rows enough to fill a device, so one sub-group owns a head of a row, and sums in the result itself.
KERNEL(packed_attention, PackedAttention) {
  size_t head = op->head_dim, kv = worker->index / (width_of(&op->q) / width_of(&op->keys));
  float *q = line(worker, op->q) + worker->index * head, *y = line(worker, op->y) + worker->index * head;
  const Bounds seen = rows_seen(worker, op, grid_row());
  Softmax softmax = {-INFINITE, 0};
  for (size_t i = lane(); i < head; i += SUB_GROUP) y[i] = 0;
  for (uint32_t first = seen.first; first < seen.end; first += SUB_GROUP)
    softmax = attend_chunk<F32>(
        softmax, y, q, head, op->scale, least(SUB_GROUP, seen.end - first),
        [&](uint32_t key) { return line(worker, op->keys, first + key) + kv * head; },
        [&](uint32_t key) { return line(worker, op->values, first + key) + kv * head; });
  for (size_t i = lane(); i < head; i += SUB_GROUP) y[i] /= softmax.total;
}

// A work-item owns an element.
KERNEL(pool, Pool) {
  size_t i = grid_column();
  if (i >= width_of(&op->y)) return;
  const Bounds rows = *line<Bounds>(worker, op->bounds);
  float sum = 0;
  for (uint32_t row = rows.first; row < rows.end; row++) sum += line(worker, op->x, row)[i];
  line(worker, op->y)[i] = sum / (float)(rows.end - rows.first);
}
