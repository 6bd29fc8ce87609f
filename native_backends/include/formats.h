// The weight formats, with one decoder each. Above it stands how many bits its quants take.
#pragma once

#include "grid_formats.h"
#include "slice.h"

INLINE void unpack_nibbles(Slice *out, Blocks b, uint32_t at) {
  Words low = CONSTANT(0x0f0f0f0f);
  UNROLLED for (uint32_t i = 0; i < 4; i++) {
    Words both = word_at(b, at + 4 * i);
    out->quants[i] = both & low;
    out->quants[i + 4] = both >> 4 & low;
  }
}

#define Q4_0_BITS 4
INLINE void decode_q4_0(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, Q4_0_QUANTS);
  out->scale[0] = half_at(b, Q4_0_SCALE);
  out->offset[0] = out->scale[0] * -8.0f;
}

#define Q4_1_BITS 4
INLINE void decode_q4_1(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, Q4_1_QUANTS);
  out->scale[0] = widen_halves(word_at(b, Q4_1_SCALE_MIN));
  out->offset[0] = widen_halves(word_at(b, Q4_1_SCALE_MIN) >> 16);
}

// Bit i of each lane's `high` becomes the fifth bit of weight i.
INLINE void add_fifth_bits(Slice *out, Words high) {
  UNROLLED for (uint32_t i = 0; i < QUADS; i++) out->quants[i] |= (high >> 4 * i & 15) * 0x02040810 & 0x10101010;
}

#define Q5_0_BITS 5
INLINE void decode_q5_0(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, Q5_0_QUANTS);
  add_fifth_bits(out, word_at(b, Q5_0_HIGH));
  out->scale[0] = half_at(b, Q5_0_SCALE);
  out->offset[0] = out->scale[0] * -16.0f;
}

#define Q5_1_BITS 5
INLINE void decode_q5_1(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, Q5_1_QUANTS);
  add_fifth_bits(out, word_at(b, Q5_1_HIGH));
  out->scale[0] = widen_halves(word_at(b, Q5_1_SCALE_MIN));
  out->offset[0] = widen_halves(word_at(b, Q5_1_SCALE_MIN) >> 16);
}

#define Q8_0_BITS 8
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

#define Q2_K_BITS 2
INLINE void decode_q2_k(Slice *out, Blocks b, uint32_t slice) {
  add_bits(out, b, Q2_K_QUANTS + 32 * (slice / 4), 2 * (slice % 4), 2, 0);
  Words subscales = word_at(b, Q2_K_SUBSCALES + slice / 2 * 4) >> 16 * (slice % 2);
  Words factors = word_at(b, Q2_K_SCALE_MIN);
  UNROLLED for (uint32_t i = 0; i < 2; i++) {
    out->scale[i] = widen_halves(factors) * to_floats((Ints)(subscales >> 8 * i & 15));
    out->offset[i] = -widen_halves(factors >> 16) * to_floats((Ints)(subscales >> (8 * i + 4) & 15));
  }
}

#define Q3_K_BITS 3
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

#define Q4_K_BITS 4
INLINE void decode_q4_k(Slice *out, Blocks b, uint32_t slice) {
  add_bits(out, b, Q4_K_QUANTS + 32 * (slice / 2), 4 * (slice % 2), 4, 0);
  set_k_scales(out, b, slice);
}

#define Q5_K_BITS 5
INLINE void decode_q5_k(Slice *out, Blocks b, uint32_t slice) {
  add_bits(out, b, Q5_K_LOW + 32 * (slice / 2), 4 * (slice % 2), 4, 0);
  add_bits(out, b, Q5_K_HIGH, slice, 1, 4);
  set_k_scales(out, b, slice);
}

#define Q6_K_BITS 6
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

static const int8_t IQ4_VALUES[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
static const int8_t FP4_VALUES[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

#define IQ4_NL_BITS 8
INLINE void decode_iq4_nl(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, IQ4_NL_QUANTS);
  look_up(out, IQ4_VALUES, 128, half_at(b, IQ4_NL_SCALE));
}

#define IQ4_XS_BITS 8
INLINE void decode_iq4_xs(Slice *out, Blocks b, uint32_t slice) {
  unpack_nibbles(out, b, IQ4_XS_QUANTS + 16 * slice);
  Words scale_high = word_at(b, IQ4_XS_SCALE_HIGH);
  Words subscale = (word_at(b, IQ4_XS_SUBSCALES) >> 4 * slice & 15) | (scale_high >> (16 + 2 * slice) & 3) << 4;
  look_up(out, IQ4_VALUES, 128, widen_halves(scale_high) * to_floats((Ints)subscale - 32));
}

#define MXFP4_BITS 5
INLINE void decode_mxfp4(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, MXFP4_QUANTS);
  Words exponent = load_bytes(b.start + b.lane);
  Floats doubled = choose(exponent == 0, splat(0x1p-127f), from_bits(exponent << 23));
  look_up(out, FP4_VALUES, 12, doubled * 0.5f);
}

// Half of an unsigned E4M3, since FP4_VALUES are doubled. Its NaN stands for 0.
INLINE Floats halved_fp8(Words byte) {
  Floats normal = from_bits(((byte & 127) << 20) + (119 << 23)), subnormal = to_floats((Ints)(byte & 7)) * 0x1p-10f;
  return choose(byte == 127, splat(0), choose((byte & 0x78) == 0, subnormal, normal));
}

#define NVFP4_BITS 5
INLINE void decode_nvfp4(Slice *out, Blocks b, uint32_t slice) {
  UNROLLED for (uint32_t i = 0; i < 4; i++) {
    Words both = word_at(b, NVFP4_QUANTS + 16 * slice + 4 * i);
    out->quants[i / 2 * 4 + i % 2] = both & 0x0f0f0f0f;
    out->quants[i / 2 * 4 + i % 2 + 2] = both >> 4 & 0x0f0f0f0f;
  }
  Words scales = bits_from(b, NVFP4_FP8_SCALES, 16 * slice);
  look_up(out, FP4_VALUES, 12, halved_fp8(scales & 255));
  set_scale(out, 1, halved_fp8(scales >> 8 & 255), 12);
}

// A byte of TQ1_0 is a fraction with five digits in base 3. Multiplying it by a `power` of 3 brings one to the top.
INLINE Words ternary_digits(Words bytes, uint32_t power) {
  Words even = (bytes & 0x00ff00ff) * power & 0x00ff00ff, odd = (bytes >> 8 & 0x00ff00ff) * power & 0x00ff00ff;
  return (even * 3 >> 8 & 0x00030003) | (odd * 3 & 0x03000300);
}

// The first 32 bytes give five slices, the next 16 five halves of one, and the last 4 the half that is left.
#define TQ1_0_BITS 2
INLINE void decode_tq1_0(Slice *out, Blocks b, uint32_t slice) {
  const uint64_t powers = 0x511b090301;  // a byte each
  UNROLLED for (uint32_t i = 0; i < QUADS; i++) {
    uint32_t half = 2 * slice + i / 4, at = half < 10 ? 4 * i : half < 15 ? 32 + i % 4 * 4 : TQ1_0_LAST;
    uint32_t digit = half < 10 ? slice : half < 15 ? half - 10 : i % 4;
    out->quants[i] = ternary_digits(word_at(b, at), powers >> 8 * digit & 255);
  }
  set_scale(out, 0, half_at(b, TQ1_0_SCALE), 1);
}

#define TQ2_0_BITS 2
INLINE void decode_tq2_0(Slice *out, Blocks b, uint32_t slice) {
  add_bits(out, b, TQ2_0_QUANTS + 32 * (slice / 4), 2 * (slice % 4), 2, 0);
  set_scale(out, 0, half_at(b, TQ2_0_SCALE), 1);
}

#define Q1_0_BITS 1
INLINE void decode_q1_0(Slice *out, Blocks b, uint32_t slice) {
  Words bits = word_at(b, Q1_0_QUANTS + 4 * slice);
  UNROLLED for (uint32_t i = 0; i < QUADS; i++) out->quants[i] = (bits >> 4 * i & 15) * BITS_TO_BYTES & 0x01010101;
  set_scale(out, 0, half_at(b, Q1_0_SCALE) * 2.0f, 0.5f);
}

#define Q2_0_BITS 2
INLINE void decode_q2_0(Slice *out, Blocks b, uint32_t slice) {
  UNROLLED for (uint32_t i = 0; i < QUADS; i++) {
    Words pairs = bits_from(b, Q2_0_QUANTS + 8 * slice, 8 * i) & 255;
    pairs |= pairs << 12;
    out->quants[i] = (pairs | pairs << 6) & 0x03030303;
  }
  set_scale(out, 0, half_at(b, Q2_0_SCALE), 1);
}

typedef struct {
  uint32_t id, slices, bytes;  // slices and bytes in a block
  uint32_t span, bits;         // how many weights share a scale; and the bits of a quant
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
