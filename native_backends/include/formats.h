// The weight formats, with one decoder each. Above it stand the last two members of its `Format`.
//
// A matrix is kept as panels of 16 rows. A panel holds its rows' first blocks, then their second blocks, and so on,
// and those 16 blocks are interleaved 4 bytes at a time (a shorter field goes whole). So each lane of a vector works
// on a row of its own: a product never sums across lanes, and reads its weights as one forward stream.
#pragma once

#include "generated.h"
#include "vector.h"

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
INLINE Floats half_at(Blocks b, uint32_t at) { return load_halves((const uint16_t *)(b.start + at * PANEL) + b.lane); }

INLINE void unpack_nibbles(Slice *out, Blocks b, uint32_t at) {
  UNROLLED for (uint32_t i = 0; i < 4; i++) {
    Words both = word_at(b, at + 4 * i);
    out->quants[i] = both & 0x0f0f0f0f;
    out->quants[i + 4] = both >> 4 & 0x0f0f0f0f;
  }
}

#define Q4_0_BITS_AND_SPAN 4, 32
INLINE void decode_q4_0(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, Q4_0_QUANTS);
  out->scale[0] = half_at(b, Q4_0_SCALE);
  out->offset[0] = out->scale[0] * -8.0f;
}

#define Q4_1_BITS_AND_SPAN 4, 32
INLINE void decode_q4_1(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, Q4_1_QUANTS);
  out->scale[0] = widen_halves(word_at(b, Q4_1_SCALE_MIN));
  out->offset[0] = widen_halves(word_at(b, Q4_1_SCALE_MIN) >> 16);
}

// Bit i of each lane's `high` becomes the fifth bit of weight i.
INLINE void add_fifth_bits(Slice *out, Words high) {
  UNROLLED for (uint32_t i = 0; i < QUADS; i++) out->quants[i] |= (high >> 4 * i & 15) * 0x02040810 & 0x10101010;
}

#define Q5_0_BITS_AND_SPAN 5, 32
INLINE void decode_q5_0(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, Q5_0_QUANTS);
  add_fifth_bits(out, word_at(b, Q5_0_HIGH));
  out->scale[0] = half_at(b, Q5_0_SCALE);
  out->offset[0] = out->scale[0] * -16.0f;
}

#define Q5_1_BITS_AND_SPAN 5, 32
INLINE void decode_q5_1(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, Q5_1_QUANTS);
  add_fifth_bits(out, word_at(b, Q5_1_HIGH));
  out->scale[0] = widen_halves(word_at(b, Q5_1_SCALE_MIN));
  out->offset[0] = widen_halves(word_at(b, Q5_1_SCALE_MIN) >> 16);
}

#define Q8_0_BITS_AND_SPAN 8, 32
INLINE void decode_q8_0(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  UNROLLED for (uint32_t i = 0; i < QUADS; i++) out->quants[i] = word_at(b, Q8_0_QUANTS + 4 * i) ^ 0x80808080;
  out->scale[0] = half_at(b, Q8_0_SCALE);
  out->offset[0] = out->scale[0] * -128.0f;
}

// The K formats spread a slice's quants over runs of 32 bytes. This takes `count` bits of each byte of one run, from
// bit `from` on, and makes them the quants' bits from `to` on.
INLINE void add_bits(Slice *out, Blocks b, uint32_t at, uint32_t from, uint32_t count, uint32_t to) {
  uint32_t mask = ((1u << count) - 1) * 0x01010101;
  UNROLLED for (uint32_t i = 0; i < QUADS; i++) out->quants[i] |= (word_at(b, at + 4 * i) >> from & mask) << to;
}

#define Q2_K_BITS_AND_SPAN 2, 16
INLINE void decode_q2_k(Slice *out, Blocks b, uint32_t slice) {
  add_bits(out, b, Q2_K_QUANTS + 32 * (slice / 4), 2 * (slice % 4), 2, 0);
  Words subscales = word_at(b, Q2_K_SUBSCALES + slice / 2 * 4) >> 16 * (slice % 2);
  Words factors = word_at(b, Q2_K_SCALE_MIN);
  UNROLLED for (uint32_t i = 0; i < 2; i++) {
    out->scale[i] = widen_halves(factors) * to_floats((Ints)(subscales >> 8 * i & 15));
    out->offset[i] = -widen_halves(factors >> 16) * to_floats((Ints)(subscales >> (8 * i + 4) & 15));
  }
}

#define Q3_K_BITS_AND_SPAN 3, 16
INLINE void decode_q3_k(Slice *out, Blocks b, uint32_t slice) {
  add_bits(out, b, Q3_K_LOW + 32 * (slice / 4), 2 * (slice % 4), 2, 0);
  add_bits(out, b, Q3_K_HIGH, slice, 1, 2);
  Words low = word_at(b, Q3_K_SUBSCALES + slice / 2 % 2 * 4) >> (16 * (slice % 2) + 4 * (slice / 4));
  Words high = word_at(b, Q3_K_SUBSCALES + 8) >> (16 * (slice % 2) + 2 * (slice / 2));
  UNROLLED for (uint32_t i = 0; i < 2; i++) {
    out->scale[i] = half_at(b, Q3_K_SCALE) * to_floats((Ints)((low >> 8 * i & 15) | (high >> 8 * i & 3) << 4) - 32);
    out->offset[i] = out->scale[i] * -4.0f;
  }
}

// The 6-bit scale and minimum of a slice of Q4_K or Q5_K.
INLINE void set_k_scales(Slice *out, Blocks b, uint32_t slice) {
  uint32_t byte = 8 * (slice % 4);
  Words scale = word_at(b, 4) >> byte, minimum = word_at(b, 8) >> byte, both = word_at(b, 12) >> byte;
  if (slice >= 4) {
    scale = (both & 15) | (scale >> 2 & 48);
    minimum = (both >> 4 & 15) | (minimum >> 2 & 48);
  }
  out->scale[0] = widen_halves(word_at(b, 0)) * to_floats((Ints)(scale & 63));
  out->offset[0] = -widen_halves(word_at(b, 0) >> 16) * to_floats((Ints)(minimum & 63));
}

#define Q4_K_BITS_AND_SPAN 4, 32
INLINE void decode_q4_k(Slice *out, Blocks b, uint32_t slice) {
  add_bits(out, b, Q4_K_QUANTS + 32 * (slice / 2), 4 * (slice % 2), 4, 0);
  set_k_scales(out, b, slice);
}

#define Q5_K_BITS_AND_SPAN 5, 32
INLINE void decode_q5_k(Slice *out, Blocks b, uint32_t slice) {
  add_bits(out, b, Q5_K_LOW + 32 * (slice / 2), 4 * (slice % 2), 4, 0);
  add_bits(out, b, Q5_K_HIGH, slice, 1, 4);
  set_k_scales(out, b, slice);
}

#define Q6_K_BITS_AND_SPAN 6, 16
INLINE void decode_q6_k(Slice *out, Blocks b, uint32_t slice) {
  uint32_t half = slice / 4, quarter = slice % 4;
  add_bits(out, b, Q6_K_LOW + 64 * half + 32 * (quarter % 2), 4 * (quarter / 2), 4, 0);
  add_bits(out, b, Q6_K_HIGH + 32 * half, 2 * quarter, 2, 4);
  Words subscales = word_at(b, Q6_K_SUBSCALES + slice / 2 * 4) >> 16 * (slice % 2);
  UNROLLED for (uint32_t i = 0; i < 2; i++) {
    out->scale[i] = half_at(b, Q6_K_SCALE) * to_floats((Ints)(subscales << (24 - 8 * i)) >> 24);
    out->offset[i] = out->scale[i] * -32.0f;
  }
}

// Replaces each nibble with its entry in `book`, plus `zero`: a tree of bitwise choices, which any vector unit can do.
INLINE void look_up(Slice *out, const int8_t book[16], int32_t zero, Floats scale) {
  UNROLLED for (uint32_t i = 0; i < QUADS; i++) {
    Words choices[16];
    UNROLLED for (uint32_t entry = 0; entry < 16; entry++)
      choices[entry] = (Words){0} + (uint32_t)(book[entry] + zero) * 0x01010101;
    UNROLLED for (uint32_t bit = 0; bit < 4; bit++) {
      Words ones = out->quants[i] >> bit & 0x01010101, mask = (ones << 8) - ones;
      uint32_t pairs = 8u >> bit;
      UNROLLED for (uint32_t pair = 0; pair < pairs; pair++)
        choices[pair] = choices[2 * pair] ^ ((choices[2 * pair] ^ choices[2 * pair + 1]) & mask);
    }
    out->quants[i] = choices[0];
  }
  out->scale[0] = scale;
  out->offset[0] = scale * (float)-zero;
}

static const int8_t IQ4_VALUES[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
static const int8_t FP4_VALUES[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

#define IQ4_NL_BITS_AND_SPAN 8, 32
INLINE void decode_iq4_nl(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, IQ4_NL_QUANTS);
  look_up(out, IQ4_VALUES, 128, half_at(b, IQ4_NL_SCALE));
}

#define IQ4_XS_BITS_AND_SPAN 8, 32
INLINE void decode_iq4_xs(Slice *out, Blocks b, uint32_t slice) {
  unpack_nibbles(out, b, IQ4_XS_QUANTS + 16 * slice);
  Words scale_high = word_at(b, IQ4_XS_SCALE_HIGH);
  Words subscale = (word_at(b, IQ4_XS_SUBSCALES) >> 4 * slice & 15) | (scale_high >> (16 + 2 * slice) & 3) << 4;
  look_up(out, IQ4_VALUES, 128, widen_halves(scale_high) * to_floats((Ints)subscale - 32));
}

#define MXFP4_BITS_AND_SPAN 5, 32
INLINE void decode_mxfp4(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, MXFP4_QUANTS);
  Words exponent = load_bytes(b.start + b.lane);
  Floats doubled = choose(exponent == 0, splat(0x1p-127f), from_bits(exponent << 23));
  look_up(out, FP4_VALUES, 12, doubled * 0.5f);
}

typedef struct {
  uint32_t id, slices, bytes;  // slices and bytes in a block
  uint32_t bits, span;         // of a quant; and how many weights share a scale
} Format;

// Callers pass a constant `format`, so that each gets a copy with one decoder inlined.
INLINE Slice decode(Format format, const uint8_t *panel, uint32_t lane, uint32_t slice) {
  Blocks blocks = {panel + slice / format.slices * format.bytes * PANEL, lane};
  Slice out = {0};
  OPAQUE(blocks.start);
#define X(name, ID, ...) if (format.id == ID) decode_##name(&out, blocks, slice % format.slices);
  QUANTIZED(X)
#undef X
  return out;
}

INLINE size_t panel_bytes(Format format, uint32_t width) {
  return (size_t)(width / SLICE / format.slices) * format.bytes * PANEL;
}
