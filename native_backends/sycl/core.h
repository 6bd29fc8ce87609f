// Stands in for the C core's core.h, so that instructions.h serves the host and the kernels as it is.
#pragma once

#include <cstddef>
#include <cstdint>

#define INLINE static inline __attribute__((always_inline))

#ifdef __SYCL_DEVICE_ONLY__
#define GLOBAL __attribute__((opencl_global))  // spares a GPU from asking which memory a pointer is in
#else
#define GLOBAL
#endif

struct Team {
  GLOBAL uint8_t *const *buffers;
};

// `index` is the work-group's along a row.
struct Worker {
  const Team *team;
  uint32_t index, rows;
};

// Shapes that the host and the kernels agree on. They follow Intel's GPUs, and none has been timed on one.
constexpr uint32_t SUB_GROUP = 16;   // the one size that Xe-LP, Xe-HPG, Xe-HPC and Xe2 all have
constexpr uint32_t WORK_GROUP = 128;
constexpr uint32_t SUB_GROUPS = WORK_GROUP / SUB_GROUP;
constexpr uint32_t TOKEN_TILE = 8;   // rows of activations that share one decoding of the weights
