// The ops that make one pass over their rows. A work-item owns an element, unless a kernel says otherwise.
#pragma once

#include "kernel.h"

// A Q8_0 cache is only ever cleared, which is done two bytes at a time.
KERNEL(fill, Fill) {
  size_t i = grid_column(), count = elements_of(&op->target);
  void *to = element(worker, &op->target, 0);
  if (op->target.type != Q8_0) {
    if (i < count) store_as(op->target.type, to, i, op->value, false);
  } else if (i < pairs_of_bytes(&op->target)) {
    ((uint16_t *)to)[i] = 0;
  }
}

// A work-item owns two bytes.
KERNEL(copy, Copy) {
  size_t sequence = line<Row>(worker, op->batch, 0)->cell / op->context, i = grid_column();
  if (2 * i >= bytes_of(op->target.type, width_of(&op->target))) return;
  uint16_t *to = (uint16_t *)cell_of(worker, &op->target, grid_row(), sequence);
  to[i] = present(&op->source) ? ((uint16_t *)cell_of(worker, &op->source, grid_row(), sequence))[i] : 0;
}

// By a whole sub-group. Comparing bits lets a NaN win, and so reach the scale.
INLINE void store_block(CacheBlock &block, const float *from) {
  auto magnitude = [&](uint32_t i) { return sycl::bit_cast<uint32_t>(sycl::fabs(from[i])); };
  float scale = from_bits(most_over(sub_group(), most(magnitude(lane()), magnitude(SUB_GROUP + lane())))) / 127;
  float inverse = scale > 0x1p-126f ? 1 / scale : 0;
  if (lane() == 0) store_as(F16, &block.scale, 0, scale, true);
  for (size_t i = lane(); i < 32; i += SUB_GROUP) block.quants[i] = (int8_t)sycl::rint(from[i] * inverse);
}

INLINE void *row_at(const Worker *worker, const View &view, size_t b, size_t a, size_t row) {
  return element(worker, &view, b * view.strides[0] + a * view.strides[1] + row * view.strides[2]);
}

// A sub-group owns one run of the source.
KERNEL(set_rows, SetRows) {
  const View &source = op->source, &index = op->index, &target = op->target;
  size_t row = grid_row(), a = worker->index % source.shape[1], b = worker->index / source.shape[1];
  const void *entry = element(worker, &index, b % index.shape[1] * index.strides[1] +
                                              a % index.shape[2] * index.strides[2] + row * index.strides[3]);
  int64_t place = index.type == I64 ? *(const int64_t *)entry : *(const int32_t *)entry;
  if (place < 0 || place >= target.shape[2]) return;
  void *from = row_at(worker, source, b, a, row), *to = row_at(worker, target, b, a, place);
  if (target.type == Q8_0) {
    for (size_t i = 0; i < width_of(&source) / 32; i++) store_block(((CacheBlock *)to)[i], (float *)from + 32 * i);
    return;
  }
  for (size_t i = lane(); i < width_of(&source); i += SUB_GROUP)
    store_as(target.type, to, i, load_as(source.type, from, i), op->saturate);
}

KERNEL(columns, Columns) {
  uint32_t i = grid_column();
  if (i < width_of(&op->y)) line(worker, op->y)[i] = line(worker, op->x)[op->start + i % op->count];
}

KERNEL(map, Map) {
  uint32_t i = grid_column(), width = width_of(&op->a);
  if (i >= width) return;
  float b = present(&op->b) ? load_as(op->b.type, line(worker, op->b), i / (width / width_of(&op->b))) : 1;
  line(worker, op->y)[i] = combine(op->function, op->limit, line(worker, op->a)[i], b);
}

// A work-group owns a span: a row, or one head of it.
KERNEL(norm, Norm) {
  size_t width = width_of(&op->weight), first = worker->index * width;
  float *x = line(worker, op->x) + first, *y = line(worker, op->y) + first;
  float scale = inverse_rms(work_group(), x, width, op->epsilon);
  for (size_t i = member(); i < width; i += WORK_GROUP) {
    float residual = present(&op->residual) ? line(worker, op->residual)[first + i] : 0;
    y[i] = x[i] * scale * number_at(worker, op->weight, i) + residual;
  }
}

KERNEL(mix, Mix) {
  size_t i = grid_column(), width = width_of(&op->y);
  if (i >= width) return;
  float sum = present(&op->residual) ? line(worker, op->residual)[i] : 0;
  for (uint32_t part = 0; part < width_of(&op->weights); part++)
    sum += line(worker, op->weights)[part] * line(worker, op->x)[part * width + i];
  line(worker, op->y)[i] = sum;
}

// A work-item owns a row.
KERNEL(locate, Locate) {
  size_t index = grid_column();
  if (index >= worker->rows) return;
  *line<Row>(worker, op->y, index) = located(worker, *line<Row>(worker, op->batch, index), op);
}
