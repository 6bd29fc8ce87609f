#ifdef __x86_64__
#include <immintrin.h>

#include "target.h"

BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl,avx512vnni")
#define LANES 16
#define DOT DOT_UNSIGNED
#include "vector.h"

INLINE Ints dot_add(Ints sum, Words weights, uint32_t x) {
  return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)weights, _mm512_set1_epi32((int)x));
}

INLINE Ints dot_total(Ints sum) { return sum; }
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats load_halves(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }

#define INTERPRETER interpret_avx512
#include "interpreter.h"
END_TARGET
#endif
