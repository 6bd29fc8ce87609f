// The fused matmul. A work-group owns a panel and a work-item one of its rows, so weights are read in aligned runs and
// an activation is the same for a whole sub-group. Sub-groups divide the panel's length, which fills a GPU even when
// a matrix has few rows, and add up their sums once at the end.
#pragma once

#include "weights.h"

// The shared space holds every input's activations, and then the sum of each half of a slice of them.
constexpr uint32_t HALF = SLICE / 2;

INLINE float *staged(const Worker *worker, const Project *op, size_t input) {
  return (float *)shared_space(worker) + input * width_of(&op->parts[0].weight);
}

INLINE float *half_sums(const Worker *worker, const Project *op, size_t input) {
  return staged(worker, op, worker->rows * inputs_per_row(op)) + input * (width_of(&op->parts[0].weight) / HALF);
}

// Norms the activations. A work-group owns one input.
KERNEL(stage, Project) {
  size_t width = width_of(&op->parts[0].weight), input = grid_row() * inputs_per_row(op) + worker->index;
  const float *x = (float *)element(worker, &op->x, input * width);
  float *y = staged(worker, op, input), *sums = half_sums(worker, op, input);
  bool normed = present(&op->norm), whole_slices = width % SLICE == 0;
  float scale = normed ? inverse_rms(work_group(), x, width, op->epsilon) : 1;
  for (size_t first = sub_group().get_group_linear_id() * HALF; first < width; first += WORK_GROUP) {
    size_t i = first + lane();
    float value = 0;
    if (i < width) y[i] = value = normed ? x[i] * scale * number_at(worker, op->norm, i) : x[i];
    value = sum_over(sub_group(), value);
    if (whole_slices && lane() == 0) sums[first / HALF] = value;
  }
}

// The part of `count` that is this sub-group's.
struct Share {
  size_t first, end;
};

INLINE Share share_of(uint32_t count) {
  uint32_t index = sub_group().get_group_linear_id(), all = sub_group().get_group_linear_range();
  return {count * index / all, count * (index + 1) / all};
}

// With one input, the scale and the offset are applied once to a span, and not to each weight.
INLINE float multiply_one(Format format, const Panel &panel, const float *x, const float *sums) {
  Share share = share_of(panel.width / SLICE);
  float total = 0;
  for (size_t step = 0, count = share.end - share.first; step < count; step++) {
    size_t at = share.first + step / 2 + step % 2 * ((count + 1) / 2);  // a core fetches two streams faster than one
    size_t slice_bytes = format.bytes * PANEL / format.slices;
    prefetch(panel.start(format) + at * slice_bytes, slice_bytes);
    Slice slice = decode(format, panel.start(format), lane(), at);
    float products[4] = {};  // two for each half, which wait less for each other than one would
    UNROLLED for (uint32_t i = 0; i < SLICE; i++) {
      float &product = products[i / HALF * 2 + i % 2];
      product = sycl::fma(quant_of(slice, i), x[at * SLICE + i], product);
    }
    UNROLLED for (uint32_t half = 0; half < 2; half++) {
      uint32_t span = half * HALF / format.span;
      float product = products[2 * half] + products[2 * half + 1];
      total += slice.scale[span] * product + slice.offset[span] * sums[2 * at + half];
    }
  }
  return total;
}

template <uint32_t TOKENS>
INLINE void multiply(float (&totals)[TOKENS], const Panel &panel, const float *const (&x)[TOKENS], const float *sums) {
  if (panel.is_float()) {
    Share share = share_of(panel.width);
    for (size_t i = share.first; i < share.end; i++) {
      float weight = panel.number(lane(), i);
      UNROLLED for (uint32_t token = 0; token < TOKENS; token++) totals[token] += weight * x[token][i];
    }
  } else if constexpr (TOKENS == 1) {
    switch (panel.type) {
#define X(name, ID, ...) case ID: totals[0] = multiply_one({ID, __VA_ARGS__}, panel, x[0], sums); break;
      QUANTIZED(X)
#undef X
    }
  } else {
    Share share = share_of(panel.width / SLICE);
    for (size_t at = share.first; at < share.end; at++) {
      Slice slice = any_slice(panel, lane(), at);
      UNROLLED for (uint32_t i = 0; i < SLICE; i++) {
        float weight = weight_of(slice, i);
        UNROLLED for (uint32_t token = 0; token < TOKENS; token++) totals[token] += weight * x[token][at * SLICE + i];
      }
    }
  }
}

// Makes up to `TOKENS` of the `products` rows of the result, from `first` on. Each input serves `sharing` of them.
template <uint32_t TOKENS>
INLINE void project(const Worker *worker, const Project *op, float *partial, uint32_t expert, uint32_t first,
                    uint32_t products, uint32_t sharing) {
  const Part *part = op->parts;
  uint32_t panel = worker->index;
  while (panel >= panels_of(part)) panel -= panels_of(part++);
  const float *x[TOKENS], *sums = half_sums(worker, op, first / sharing);
  UNROLLED for (uint32_t token = 0; token < TOKENS; token++)
    x[token] = staged(worker, op, least(first + token, products - 1) / sharing);

  uint32_t factors = op->function && present(&part[1].weight) ? 2 : 1, shares = sub_group().get_group_linear_range();
  size_t own = sub_group().get_group_linear_id();
  _Pragma("nounroll") for (uint32_t factor = 0; factor < factors; factor++) {
    float totals[TOKENS] = {};
    multiply(totals, panel_of(worker, part[factor].weight, expert * panels_of(part) + panel), x, sums);
    UNROLLED for (uint32_t token = 0; token < TOKENS; token++)
      partial[((factor * TOKENS + token) * SUB_GROUPS + own) * PANEL + lane()] = totals[token];
  }
  sycl::group_barrier(work_group());

  size_t outputs = part->weight.shape[2], output = (size_t)panel * PANEL + lane();
  if (output >= outputs) return;
  for (size_t token = own; token < least(TOKENS, products - first); token += shares) {
    auto total = [&](size_t factor) {
      const Part &each = part[factor];
      float sum = 0;
      for (size_t share = 0; share < shares; share++)
        sum += partial[((factor * TOKENS + token) * SUB_GROUPS + share) * PANEL + lane()];
      if (uint32_t scales = width_of(&each.tensor_scale)) sum *= number_at(worker, each.tensor_scale, expert % scales);
      for (size_t j = 0; j < width_of(&each.low); j++)
        sum += line(worker, each.low, first + token)[j] * number_at(worker, each.up, j * outputs + output);
      return present(&each.bias) ? sum + number_at(worker, each.bias, expert * outputs + output) : sum;
    };
    float result = op->function ? combine(op->function, op->limit, total(0), factors == 2 ? total(1) : 1) : total(0);
    if (present(&op->gains)) result *= line(worker, op->gains, first + token)[output % width_of(&op->gains)];
    if (present(&op->residual)) result += line(worker, op->residual, first + token)[output];
    ((float *)element(worker, &part->y, (first + token) * outputs))[output] = result;
  }
}

// The grid's rows are products: one for each row of the batch, or with a stack of matrices, for each of its experts.
KERNEL(matvec, Project) {
  LOCAL(partial, float[2 * WORK_GROUP]);
  uint32_t product = grid_row(), each = products_per_row(op);
  uint32_t expert = present(&op->ids) ? *(uint32_t *)element(worker, &op->ids, product) : product % each;
  project<1>(worker, op, &partial[0], expert, product, product + 1, each / inputs_per_row(op));
}

// The grid's rows are tiles of the batch.
KERNEL(matmul, Project) {
  LOCAL(partial, float[2 * TOKEN_TILE * WORK_GROUP]);
  project<TOKEN_TILE>(worker, op, &partial[0], 0, grid_row() * TOKEN_TILE, worker->rows, 1);
}
