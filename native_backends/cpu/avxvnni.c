// For laptops that have VNNI's dot product but no AVX-512.
#ifdef __x86_64__
#include <immintrin.h>

#include "target.h"

BEGIN_TARGET("avx2,fma,f16c,avxvnni")
#define LANES 8
#define DOT DOT_UNSIGNED
#include "vector.h"

INLINE Ints dot_add(Ints sum, Words weights, uint32_t x) {
  return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)weights, _mm256_set1_epi32((int)x));
}

INLINE Ints dot_total(Ints sum) { return sum; }
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats load_halves(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }

#define INTERPRETER interpret_avxvnni
#include "interpreter.h"
END_TARGET
#endif
