// A second vector layer for relaxed SIMD. Its dot product is specified only for weights below 128, but where it is one
// instruction of the processor it is exact for all: unsigned ones on x86's VNNI, and signed ones on Arm. A browser
// gives the same result every time, so one trial tells.
#include "core.h"

#ifdef __wasm_relaxed_simd__
#include <wasm_simd128.h>

static bool weights_are_signed;

#define LANES 4
#define DOT (weights_are_signed ? DOT_SIGNED : DOT_UNSIGNED)
#include "vector.h"

INLINE Ints dot_add(Ints sum, Words weights, uint32_t x) {
  return wasm_i32x4_relaxed_dot_i8x16_i7x16_add(wasm_u32x4_splat(x), (v128_t)weights, sum);
}

INLINE Ints dot_total(Ints sum) { return sum; }

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return (Floats)wasm_f32x4_relaxed_madd((v128_t)a, (v128_t)b, (v128_t)c);
}

INLINE Floats load_halves(const void *from) { return widen_halves((Words)wasm_u32x4_load16x4(from)); }

#define INTERPRETER interpret_wide_dot
#include "interpreter.h"

// Every factor of x is -128, so a sum of two products in 16 bits would overflow, however the weights are read.
Interpreter *wide_dot_interpreter(void) {
  volatile uint32_t x = 0x80808080, ones = 0xffffffff;
  Ints sums = dot_add((Ints){0}, (Words){ones, x}, x);
  weights_are_signed = sums[0] == 4 * 128 && sums[1] == 4 * 128 * 128;
  bool are_unsigned = sums[0] == -4 * 128 * 255 && sums[1] == -4 * 128 * 128;
  return weights_are_signed || are_unsigned ? interpret_wide_dot : NULL;
}
#else
Interpreter *wide_dot_interpreter(void) { return NULL; }
#endif
