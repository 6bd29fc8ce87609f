// Gathers one field of a run of blocks into its plane, for a GPU: in cpu/weights.c, and in a browser's worker.
#pragma once

#include "core.h"

INLINE void gather(uint8_t *restrict to, const uint8_t *restrict from, size_t blocks, size_t stride, size_t size) {
  size_t unit = size % 16 == 0 ? 16 : size % 4 == 0 ? 4 : size % 2 == 0 ? 2 : 1;
  for (; blocks--; to += size, from += stride)
    for (size_t at = 0; at < size; at += unit) __builtin_memcpy(to + at, from + at, unit);
}

// It writes in order, which suits write-combined memory. A constant size makes each block a few moves.
INLINE void gather_field(uint8_t *to, const uint8_t *from, size_t blocks, size_t stride, size_t size) {
  switch (size) {
#define SIZE(constant) case constant: gather(to, from, blocks, stride, constant); break;
    SIZE(2) SIZE(4) SIZE(8) SIZE(12) SIZE(16) SIZE(32) SIZE(36) SIZE(48) SIZE(64) SIZE(128)
#undef SIZE
    default:
      for (; blocks--; from += stride)
        for (size_t at = 0; at < size; at++) *to++ = from[at];
  }
}
