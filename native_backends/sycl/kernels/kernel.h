// What every kernel starts from: its place in the grid, its operands, and arithmetic. No kernel uses a double, since
// most of Intel's GPUs have none.
#pragma once

#include "sizes.h"
#include "vector.h"

namespace oneapi = sycl::ext::oneapi::experimental;

// Unless its body is inlined, the CPU device takes the arguments to differ between work-items, and gathers every load.
#define KERNEL(name, Op)                                                                      \
  INLINE void run_##name(const Worker *worker, const Op *op);                                 \
  extern "C" SYCL_EXT_ONEAPI_FUNCTION_PROPERTY((oneapi::nd_range_kernel<2>))                  \
  SYCL_EXT_ONEAPI_FUNCTION_PROPERTY((oneapi::sub_group_size<SUB_GROUP>))                      \
  __attribute__((always_inline))                                                              \
  void name##_kernel(const void *buffers, const void *op, uint32_t rows) {                    \
    const Team team = {(GLOBAL uint8_t *const *)buffers};                                     \
    const Worker worker = {&team, (uint32_t)item().get_group(1), rows};                       \
    run_##name(&worker, (const Op *)op);                                                      \
  }                                                                                           \
  INLINE void run_##name(const Worker *worker, const Op *op)

#define LOCAL(name, ...) static oneapi::work_group_static<__VA_ARGS__> name

constexpr float INFINITE = __builtin_inff();

// The grid has two axes: the batch's rows, and work-groups along a row.
INLINE sycl::nd_item<2> item() { return sycl::ext::oneapi::this_work_item::get_nd_item<2>(); }
INLINE uint32_t grid_row() { return item().get_group(0); }
INLINE size_t grid_column() { return item().get_global_id(1); }
INLINE uint32_t member() { return item().get_local_id(1); }
INLINE sycl::group<2> work_group() { return item().get_group(); }
INLINE sycl::sub_group sub_group() { return item().get_sub_group(); }
INLINE uint32_t lane() { return sub_group().get_local_linear_id(); }

template <class Group, class T> INLINE T sum_over(Group group, T value) {
  return sycl::reduce_over_group(group, value, sycl::plus<T>());
}
template <class Group, class T> INLINE T most_over(Group group, T value) {
  return sycl::reduce_over_group(group, value, sycl::maximum<T>());
}
template <class Group, class T> INLINE T least_over(Group group, T value) {
  return sycl::reduce_over_group(group, value, sycl::minimum<T>());
}

// A row of an operand: by default, the work-group's own.
template <class T = float> INLINE T *line(const Worker *worker, const View &view, size_t row = grid_row()) {
  return (T *)row_of(worker, &view, row);
}

// Asks for the `bytes` that a sub-group's stream will reach a little after `now`, which may be past its end. A GPU
// hides that wait behind other threads. On two Zen 3 cores, 2 to 8 KiB ahead speed the matvec up alike.
INLINE void prefetch(const void *now, size_t bytes) {
  using namespace sycl::access;
  const uint8_t *later = (const uint8_t *)now + 4096;
  if (ON_CPU && lane() == 0)
    sycl::address_space_cast<address_space::global_space, decorated::yes>(later).prefetch(bytes);
}

INLINE float load_as(uint32_t type, const void *array, size_t index) {
  if (type == F32) return ((const float *)array)[index];
  if (type == F16) return ((const sycl::half *)array)[index];
  return from_bits((uint32_t)((const uint16_t *)array)[index] << 16);
}

struct CacheBlock {
  sycl::half scale;
  int8_t quants[32];
};

INLINE float load_cached(uint32_t type, const void *cell, size_t index) {
  const CacheBlock *block = (const CacheBlock *)cell + index / 32;
  return type == Q8_0 ? (float)block->scale * block->quants[index % 32] : load_as(type, cell, index);
}

INLINE float number_at(const Worker *worker, const View &view, size_t index) {
  return load_as(view.type, element(worker, &view, 0), index);
}

// Unlike sycl::fmin and sycl::clamp, these keep a NaN.
INLINE float at_most(float x, float limit) { return x > limit ? limit : x; }
INLINE float within(float x, float limit) { return -at_most(-at_most(x, limit), limit); }

INLINE void store_as(uint32_t type, void *array, size_t index, float value, bool saturate) {
  uint32_t bits = sycl::bit_cast<uint32_t>(value);
  if (type == F32) ((float *)array)[index] = value;
  else if (type == F16) ((sycl::half *)array)[index] = saturate ? within(value, 65504) : value;
  else ((uint16_t *)array)[index] = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE float sigmoid(float x) { return 1 / (1 + sycl::exp(at_most(-x, 80))); }
INLINE float softplus(float x) { return (x < 0 ? 0 : x) + sycl::log1p(sycl::exp(-sycl::fabs(x))); }

INLINE float combine(uint32_t function, float limit, float a, float b) {
  if (limit > 0) a = at_most(a, limit), b = within(b, limit);
  switch (function) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case DIV: return a / b;
    case MIN: return a > b ? b : a;
    case MAX: return a < b ? b : a;
    case CAP: return b * sycl::tanh(a / b);
    case EXP_MUL: return sycl::exp(at_most(a, 80)) * b;
    case SILU_MUL: return a * sigmoid(a) * b;
    case GELU_MUL: return a * sigmoid(1.5957691216f * (a + 0.044715f * a * a * a)) * b;
    case GELU_ERF_MUL: return a / 2 * sycl::erfc(a * -0.70710678f) * b;
    case SWIGLU_OAI: return a * sigmoid(1.702f * a) * (b + 1);
    default: return sigmoid(a) * b;
  }
}

// The whole group calls these, and each member gets the result.
template <class Group> INLINE float dot(Group group, const float *a, const float *b, uint32_t width) {
  float sum = 0;
  for (size_t i = group.get_local_linear_id(); i < width; i += group.get_local_linear_range()) sum += a[i] * b[i];
  return sum_over(group, sum);
}

template <class Group> INLINE float inverse_rms(Group group, const float *x, uint32_t width, float epsilon) {
  return sycl::rsqrt(dot(group, x, x, width) / (float)width + epsilon);
}
