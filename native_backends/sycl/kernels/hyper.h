// Hyper-connections. Sinkhorn's 4 by 4 matrix is one sub-group, with an element in each work-item; elsewhere a
// work-item owns a column of the streams.
#pragma once

#include "kernel.h"

static_assert(STREAMS * STREAMS == SUB_GROUP);

template <class Op> INLINE float mixing(const Worker *worker, const Op *op, uint32_t scale, size_t i) {
  return line(worker, op->m)[i] * number_at(worker, op->scale, scale) + number_at(worker, op->base, i);
}

// Joins the four elements of a row of the matrix (a `step` of 1) or of a column (4).
template <class Join> INLINE float across(float value, uint32_t step, Join join) {
  value = join(value, sycl::permute_group_by_xor(sub_group(), value, step));
  return join(value, sycl::permute_group_by_xor(sub_group(), value, 2 * step));
}

template <class Op> INLINE void find_shares(const Worker *worker, const Op *op, float *shares) {
  float share = mixing(worker, op, 2, 2 * STREAMS + lane());
  share = sycl::exp(share - across(share, 1, sycl::maximum<float>()));
  share = share / across(share, 1, sycl::plus<float>()) + op->epsilon;
  for (uint32_t iteration = 0; iteration < op->iterations; iteration++) {
    if (iteration) share /= across(share, 1, sycl::plus<float>()) + op->epsilon;
    share /= across(share, STREAMS, sycl::plus<float>()) + op->epsilon;
  }
  shares[STREAMS + lane()] = share;
  if (lane() < STREAMS) shares[lane()] = 2 * sigmoid(mixing(worker, op, 1, STREAMS + lane()));
}

KERNEL(hc_comb, HcComb) { find_shares(worker, op, line(worker, op->y)); }

KERNEL(hc_pre, HcPre) {
  bool first = worker->index == 0 && sub_group().get_group_linear_id() == 0;
  if (first && present(&op->shares)) find_shares(worker, op, line(worker, op->shares));
  size_t at = grid_column(), width = width_of(&op->y);
  if (at >= width) return;
  float sum = 0;
  for (size_t s = 0; s < STREAMS; s++)
    sum += (sigmoid(mixing(worker, op, 0, s)) + op->epsilon) * line(worker, op->x)[s * width + at];
  line(worker, op->y)[at] = sum;
}

KERNEL(hc_post, HcPost) {
  size_t at = grid_column(), width = width_of(&op->branch);
  if (at >= width) return;
  const float *shares = line(worker, op->shares), *x = line(worker, op->x);
  for (size_t d = 0; d < STREAMS; d++) {
    float sum = shares[d] * line(worker, op->branch)[at];
    for (size_t s = 0; s < STREAMS; s++) sum += shares[(1 + s) * STREAMS + d] * x[s * width + at];
    line(worker, op->y)[d * width + at] = sum;
  }
}
