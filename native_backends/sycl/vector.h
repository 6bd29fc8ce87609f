// Stands in for the C core's vector.h, with one lane: under formats.h, a work-item decodes one row of a panel. The 16
// work-items of a sub-group are the panel's rows, so each of their loads is one run of 64 bytes.
#pragma once

#include <sycl/sycl.hpp>

#include "core.h"

#define LANES 1
#define UNROLLED _Pragma("unroll")
#define OPAQUE(value) (void)0
#define CONSTANT(word) (word)

using Floats = float;
using Ints = int32_t;
using Words = uint32_t;

INLINE float splat(float value) { return value; }
INLINE float to_floats(int32_t value) { return (float)value; }
INLINE float from_bits(uint32_t bits) { return sycl::bit_cast<float>(bits); }
INLINE float choose(bool which, float yes, float no) { return which ? yes : no; }
INLINE uint32_t load_words(const void *from) { return *(const uint32_t *)from; }
INLINE uint32_t load_bytes(const uint8_t *from) { return *from; }
INLINE float load_halves(const void *from) { return *(const sycl::half *)from; }
INLINE float widen_halves(uint32_t halves) { return sycl::bit_cast<sycl::half>((uint16_t)halves); }
