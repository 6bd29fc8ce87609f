#ifdef __aarch64__
#include <arm_neon.h>

#include "target.h"

BEGIN_TARGET("arch=armv8.2-a+dotprod")
#define LANES 4
#define DOT DOT_SIGNED
#include "vector.h"

INLINE Ints dot_add(Ints sum, Words weights, uint32_t x) {
  return (Ints)vdotq_s32((int32x4_t)sum, (int8x16_t)weights, (int8x16_t)vdupq_n_u32(x));
}

INLINE Ints dot_total(Ints sum) { return sum; }
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE Floats load_halves(const void *from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))); }

#define INTERPRETER interpret_neon
#include "interpreter.h"
END_TARGET
#endif
