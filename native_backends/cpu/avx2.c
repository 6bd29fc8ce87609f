#ifdef __x86_64__
#include <immintrin.h>

#include "target.h"

BEGIN_TARGET("avx2,fma,f16c")
#define LANES 8
#define DOT DOT_NARROW
#include "vector.h"

INLINE Ints dot_add(Ints sum, Words weights, uint32_t x) {
  return (Ints)_mm256_add_epi16((__m256i)sum, _mm256_maddubs_epi16((__m256i)weights, _mm256_set1_epi32((int)x)));
}

INLINE Ints dot_total(Ints sum) { return (Ints)_mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16(1)); }
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats load_halves(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }

#define INTERPRETER interpret_avx2
#include "interpreter.h"
END_TARGET
#endif
