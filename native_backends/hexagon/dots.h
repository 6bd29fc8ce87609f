// The integer half of a quantised product, which is all that runs on HVX.
#pragma once

#include "formats.h"

// A vector of 32 sums, of which the first `PANEL` are those of a panel's rows.
typedef struct {
  _Alignas(128) int32_t lanes[32];
} Dots;

// For each of `rows` rows of activations, which lie `stride` words apart, and each span of the slice: the products of
// the panel's quants with that row's bytes.
#define X(name, ...) \
  void dots_##name(Dots *out, const uint8_t *panel, uint32_t slice, const uint32_t *x, uint32_t stride, uint32_t rows);
QUANTIZED(X)
#undef X
