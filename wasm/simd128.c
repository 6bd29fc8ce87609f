// The vector layer for WASM. It is built twice: with relaxed SIMD, and for browsers that lack it.
#include <wasm_simd128.h>

#define LANES 4
#ifdef __wasm_relaxed_simd__
#define DOT DOT_NARROW
#include "vector.h"

// Weights below 128 are what makes this instruction give the same result on every processor.
INLINE Ints dot_add(Ints sum, Words weights, uint32_t x) {
  return wasm_i16x8_add(sum, wasm_i16x8_relaxed_dot_i8x16_i7x16(wasm_u32x4_splat(x), (v128_t)weights));
}

INLINE Ints dot_total(Ints sum) { return wasm_i32x4_extadd_pairwise_i16x8(sum); }

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return (Floats)wasm_f32x4_relaxed_madd((v128_t)a, (v128_t)b, (v128_t)c);
}
#else
#define DOT DOT_UNSIGNED
#include "vector.h"

INLINE Ints dot_add(Ints sum, Words weights, uint32_t x) {
  v128_t xs = wasm_u32x4_splat(x);
  Ints even = wasm_i32x4_dot_i16x8((v128_t)(weights & 0x00ff00ff), wasm_i16x8_shr(wasm_i16x8_shl(xs, 8), 8));
  return sum + even + wasm_i32x4_dot_i16x8(wasm_u16x8_shr((v128_t)weights, 8), wasm_i16x8_shr(xs, 8));
}

INLINE Ints dot_total(Ints sum) { return sum; }
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
#endif

INLINE Floats load_halves(const void *from) { return widen_halves((Words)wasm_u32x4_load16x4(from)); }

#define INTERPRETER interpret_simd128
#include "interpreter.h"

Interpreter *wide_dot_interpreter(void);

Interpreter *core_interpreter(void) {
  Interpreter *wide = wide_dot_interpreter();
  return wide ? wide : interpret_simd128;
}
