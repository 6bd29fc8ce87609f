// Vectors of `LANES` 32-bit lanes, in the compiler's own vector syntax. A target defines `LANES` and `DOT`, includes
// this, and then defines the four functions that are declared here.
#pragma once

#include "core.h"

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef float Four __attribute__((vector_size(16)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));

// What a target's dot product does with weights. All three agree on weights below 128.
enum {
  DOT_UNSIGNED,  // reads them as unsigned bytes
  DOT_SIGNED,    // reads them as signed bytes
  DOT_NARROW,    // takes only those below 128, and keeps each lane's sum as two of 16 bits
};

// Adds, to each lane of `sum`, the products of that lane's four weights with the four signed bytes of `x`.
INLINE Ints dot_add(Ints sum, Words weights, uint32_t x);
// Such a sum, as 32-bit integers.
INLINE Ints dot_total(Ints sum);
INLINE Floats multiply_add(Floats a, Floats b, Floats c);
INLINE Floats load_halves(const void *from);

#ifdef __SANITIZE_ADDRESS__  // whose checks, unrolled, take minutes to compile
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

// Hides how a value was made. For WASM, clang would nest a chain of dot products, which puts all their loads first,
// where an engine spills them; and it would turn a pointer's constant offsets into additions. On Zen 5 this makes
// products 1.7 times as fast.
#ifdef __wasm__
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))
#else
#define OPAQUE(value) (void)0
#endif

// A word in every lane. V8 builds a vector constant anew at each use, in three instructions, and a load takes one.
#ifdef __wasm__
#define CONSTANT(word) __extension__({ static const volatile Words stored = {word, word, word, word}; stored; })
#else
#define CONSTANT(word) ((Words){0} + (word))
#endif

INLINE Floats splat(float value) { return value - (Floats){0}; }
INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
INLINE Floats choose(Ints mask, Floats yes, Floats no) { return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no)); }
// With relaxed SIMD, clang makes this an instruction that may drop a NaN from either side.
INLINE Floats larger(Floats a, Floats b) { return choose(a > b, a, b); }

// An address is aligned to its element. Hexagon must be told, or it loads byte by byte; and sanitizers check the claim.
#if defined(__hexagon__) || defined(__SANITIZE_ADDRESS__)
#define ALIGNED __builtin_assume_aligned
#else
#define ALIGNED(address, bytes) (address)
#endif

INLINE Words load_words(const void *from) {
  Words words;
  __builtin_memcpy(&words, ALIGNED(from, 4), sizeof words);
  return words;
}

INLINE Words load_shorts(const void *from) {
  Halves halves;
  __builtin_memcpy(&halves, ALIGNED(from, 2), sizeof halves);
  return __builtin_convertvector(halves, Words);
}

INLINE Words load_bytes(const uint8_t *from) {
  Words words = {0};
  UNROLLED for (uint32_t i = 0; i < LANES; i++) words[i] = from[i];
  return words;
}

INLINE Floats from_bits(Words bits) { return (Floats)bits; }
INLINE Floats load(const void *from) { return (Floats)load_words(from); }
INLINE void store(void *to, Floats values) { __builtin_memcpy(ALIGNED(to, 4), &values, sizeof values); }

#define TWO_TO(power) ((uint32_t)(127 + (power)) << 23)  // as a float's bits

// The f16 in the low half of each lane.
INLINE Floats widen_halves(Words halves) {
  Floats magnitude = (Floats)((halves & CONSTANT(0x7fff)) << 13) * (Floats)CONSTANT(TWO_TO(112));
  Words infinite = (Words)(magnitude >= (Floats)CONSTANT(TWO_TO(16))) & CONSTANT(0x7f800000);
  return (Floats)((Words)magnitude | infinite | (halves & CONSTANT(0x8000)) << 16);
}

// The same in fewer instructions, but a NaN becomes infinite: what is not finite overflows in the second product.
INLINE Floats widen_scales(Words halves) {
  Floats up = (Floats)CONSTANT(TWO_TO(112)), small = (Floats)((Words)((Ints)(halves << 16) >> 3) & CONSTANT(0x8fffe000));
  return small * up * up * (Floats)CONSTANT(TWO_TO(-112));
}

INLINE float lane_sum(Floats values) {
  union { Floats all; Four fours[LANES / 4]; } split = {values};
  Four sum = split.fours[0];
  UNROLLED for (int i = 1; i < LANES / 4; i++) sum += split.fours[i];
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}
