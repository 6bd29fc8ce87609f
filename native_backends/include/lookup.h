// Reading tables by vectors of indices, in one instruction where the processor has it.
#pragma once

#include "generated.h"
#include "vector.h"

#if LANES == 4 && defined(__aarch64__)
#include <arm_neon.h>
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#endif

#if LANES == 4 || LANES == 8
// On x86 it is broadcast and blended. Left alone, a compiler would queue for the one shuffle port.
INLINE Words with_entry(Words words, uint32_t lane, const uint32_t *entry) {
  Words all = *entry + (Words){0};
#if LANES == 8 && defined(__x86_64__)
  __asm__("" : "+x"(all));
#endif
  words[lane] = all[lane];
  return words;
}
#endif

// The entry that each lane names.
#if LANES == 32
// HVX moves lanes only through memory, so inlining gains nothing. A panel fills the first half of a vector.
__attribute__((noinline)) static Words words_at(const uint32_t *table, Words indices) {
  union { Words all; uint32_t each[LANES]; } lanes = {indices};
  for (uint32_t i = 0; i < PANEL; i++) lanes.each[i] = table[lanes.each[i]];
  return lanes.all;
}
#else
INLINE Words words_at(const uint32_t *table, Words indices) {
#if LANES == 16 && defined(__x86_64__)
  return (Words)_mm512_i32gather_epi32((__m512i)indices, table, 4);
#elif LANES == 8 && defined(__x86_64__)
  if (DOT != DOT_NARROW) return (Words)_mm256_i32gather_epi32((const int *)table, (__m256i)indices, 4);
  // Most processors without VNNI gather in microcode, and many times slower since the fix for Downfall.
  typedef uint64_t Pairs __attribute__((vector_size(sizeof(Words))));
  Words words = indices;
  UNROLLED for (uint32_t i = 0; i < LANES; i += 2) {
    uint64_t pair = ((Pairs)indices)[i / 2];
    __asm__("" : "+r"(pair));  // leaving the vector unit is the slow part, so two indices go at once
    words = with_entry(with_entry(words, i, table + (uint32_t)pair), i + 1, table + (pair >> 32));
  }
  return words;
#elif LANES == 4
  return (Words){table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
#else
  return table[indices];
#endif
}
#endif

// The entry that each byte names.
INLINE Words bytes_at(const uint8_t table[16], Words indices) {
#if LANES == 16 && defined(__x86_64__)
  return (Words)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)), (__m512i)indices);
#elif LANES == 8 && defined(__x86_64__)
  return (Words)_mm256_shuffle_epi8(_mm256_loadu2_m128i((const void *)table, (const void *)table), (__m256i)indices);
#elif LANES == 4 && defined(__aarch64__)
  return (Words)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
#elif defined(__wasm_simd128__)
  return (Words)wasm_i8x16_swizzle(wasm_v128_load(table), (v128_t)indices);
#else  // a tree of bitwise choices, which any vector unit can do
  Words choices[16];
  UNROLLED for (uint32_t entry = 0; entry < 16; entry++) choices[entry] = (Words){0} + table[entry] * 0x01010101u;
  UNROLLED for (uint32_t bit = 0; bit < 4; bit++) {
    Words ones = indices >> bit & 0x01010101, mask = (ones << 8) - ones;
    uint32_t pairs = 8u >> bit;
    UNROLLED for (uint32_t pair = 0; pair < pairs; pair++)
      choices[pair] = choices[2 * pair] ^ ((choices[2 * pair] ^ choices[2 * pair + 1]) & mask);
  }
  return choices[0];
#endif
}
