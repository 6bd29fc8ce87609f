// The vector layer for any processor.
#pragma once

#define LANES 4
#define DOT DOT_NARROW
#include "vector.h"

typedef int16_t Shorts __attribute__((vector_size(4 * LANES)));

INLINE Ints dot_add(Ints sum, Words weights, uint32_t x) {
  Words xs = x + (Words){0};
  Shorts even = (Shorts)(weights & 0x00ff00ff) * ((Shorts)(xs << 8) >> 8);
  return (Ints)((Shorts)sum + even + ((Shorts)weights >> 8) * ((Shorts)xs >> 8));
}

INLINE Ints dot_total(Ints sum) { return ((Ints)((Words)sum << 16) >> 16) + (sum >> 16); }
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
INLINE Floats load_halves(const void *from) { return widen_halves(load_shorts(from)); }
