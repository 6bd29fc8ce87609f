// What a decoder of weights reads, and what it gives.
//
// A matrix is kept as panels of 16 rows. A panel holds its rows' first blocks, then their second blocks, and so on,
// and those 16 blocks are interleaved 4 bytes at a time (a shorter field goes whole). So each lane of a vector works
// on a row of its own: a product never sums across lanes, and reads its weights as one forward stream.
#pragma once

#include "generated.h"
#include "lookup.h"

enum { COLUMNS = PANEL / LANES, QUADS = SLICE / 4 };

// 32 weights of each lane's row, as unsigned bytes. A weight is `scale * quant + offset`.
typedef struct {
  Words quants[QUADS];
  Floats scale[2], offset[2];  // the second of each is for the last 16 weights, where the format's span is 16
} Slice;

// One block of `LANES` rows, the first of which is row `lane` of the panel.
typedef struct {
  const uint8_t *start;
  uint32_t lane;
} Blocks;

// `at` counts bytes in a block as the file has it. With the lane in bytes too, SYCL on AVX-512 gathers each load.
INLINE Words word_at(Blocks b, uint32_t at) { return load_words((const uint32_t *)(b.start + at * PANEL) + b.lane); }
INLINE Floats half_at(Blocks b, uint32_t at) {
  const uint16_t *halves = (const uint16_t *)(b.start + at * PANEL) + b.lane;
#ifdef __wasm__  // which has no instruction for it
  return widen_scales((Words)wasm_u32x4_load16x4(halves));
#else
  return load_halves(halves);
#endif
}
// A field's bits from `first` on, as far as the end of their word.
INLINE Words bits_from(Blocks b, uint32_t at, uint32_t first) { return word_at(b, at + first / 32 * 4) >> first % 32; }

// The entry that each row's `bits` name, which are 8 or more from a whole byte on. Without a fast gather, the indices
// never enter the vector unit: on Zen 5 with AVX2, 256 weights of IQ3_S then take 20 ns, and otherwise 22 to 30.
INLINE Words entries_from(const uint32_t *table, Blocks b, uint32_t at, uint32_t first, uint32_t bits) {
  uint32_t mask = (1u << bits) - 1;
#if LANES == 4 || LANES == 8
  const uint8_t *index = b.start + (at + first / 32 * 4) * PANEL + 4 * b.lane + first % 32 / 8;
  Words words = {0};
  UNROLLED for (uint32_t i = 0; i < LANES; i++, index += 4)
    words = with_entry(words, i, table + (bits == 8 ? *index : *(const uint16_t *)index & mask));
  return words;
#else
  return words_at(table, bits_from(b, at, first) & mask);
#endif
}

// Times up to 7 bits, this sends bit i to bit 0 of byte i, and bit i + 4 to bit 4 of it.
enum { BITS_TO_BYTES = 0x00204081 };

// The quant `zero` stands for 0.
INLINE void set_scale(Slice *out, uint32_t half, Floats scale, float zero) {
  out->scale[half] = scale;
  out->offset[half] = scale * -zero;
}

// Replaces each nibble with its entry in `book`, plus `zero`.
INLINE void look_up(Slice *out, const int8_t book[16], int32_t zero, Floats scale) {
  uint8_t lifted[16];
  UNROLLED for (uint32_t entry = 0; entry < 16; entry++) lifted[entry] = (uint8_t)(book[entry] + zero);
  UNROLLED for (uint32_t i = 0; i < QUADS; i++) out->quants[i] = bytes_at(lifted, out->quants[i]);
  set_scale(out, 0, scale, (float)zero);
}
