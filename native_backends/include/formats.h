// The weight formats, with one decoder each.
//
// A matrix is kept as panels of 16 rows. A panel holds its rows' first blocks, then their second blocks, and so on,
// and those 16 blocks are interleaved 4 bytes at a time (a shorter field goes whole). So each lane of a vector works
// on a row of its own: a product never sums across lanes, and reads its weights as one forward stream.
#pragma once

#include "vector.h"

enum { PANEL = 16, COLUMNS = PANEL / LANES, SLICE = 32, QUADS = SLICE / 4 };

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

// `at` counts bytes in a block as the file has it.
INLINE Words word_at(Blocks b, uint32_t at) { return load_words(b.start + at * PANEL + b.lane * 4); }
INLINE Floats half_at(Blocks b, uint32_t at) { return load_halves(b.start + at * PANEL + b.lane * 2); }

INLINE void unpack_nibbles(Slice *out, Blocks b, uint32_t at) {
  UNROLLED for (uint32_t i = 0; i < 4; i++) {
    Words both = word_at(b, at + 4 * i);
    out->quants[i] = both & 0x0f0f0f0f;
    out->quants[i + 4] = both >> 4 & 0x0f0f0f0f;
  }
}

INLINE void decode_q4_0(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, 2);
  out->scale[0] = half_at(b, 0);
  out->offset[0] = out->scale[0] * -8.0f;
}

INLINE void decode_q4_1(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  unpack_nibbles(out, b, 4);
  out->scale[0] = widen_halves(word_at(b, 0));
  out->offset[0] = widen_halves(word_at(b, 0) >> 16);
}

INLINE void decode_q8_0(Slice *out, Blocks b, __attribute__((unused)) uint32_t slice) {
  UNROLLED for (uint32_t i = 0; i < QUADS; i++) out->quants[i] = word_at(b, 2 + 4 * i) ^ 0x80808080;
  out->scale[0] = half_at(b, 0);
  out->offset[0] = out->scale[0] * -128.0f;
}

INLINE void decode_q6_k(Slice *out, Blocks b, uint32_t slice) {
  uint32_t half = slice / 4, quarter = slice % 4;
  UNROLLED for (uint32_t i = 0; i < QUADS; i++) {
    Words low = word_at(b, 64 * half + 32 * (quarter % 2) + 4 * i) >> 4 * (quarter / 2);
    Words high = word_at(b, 128 + 32 * half + 4 * i) >> 2 * quarter;
    out->quants[i] = (low & 0x0f0f0f0f) | (high & 0x03030303) << 4;
  }
  Words subscales = word_at(b, 192 + slice / 2 * 4) >> 16 * (slice % 2);
  UNROLLED for (uint32_t i = 0; i < 2; i++) {
    out->scale[i] = half_at(b, 208) * to_floats((Ints)(subscales << (24 - 8 * i)) >> 24);
    out->offset[i] = out->scale[i] * -32.0f;
  }
}

typedef struct {
  uint32_t id, slices, bytes;  // slices and bytes in a block
  uint32_t bits, span;         // of a quant; and how many weights share a scale
} Format;

#define QUANTIZED(X)        \
  X(q4_0, 2, 1, 18, 4, 32)  \
  X(q4_1, 3, 1, 20, 4, 32)  \
  X(q8_0, 8, 1, 34, 8, 32)  \
  X(q6_k, 14, 8, 210, 6, 16)

// Callers pass a constant `format`, so that each gets a copy with one decoder inlined.
INLINE Slice decode(Format format, const uint8_t *panel, uint32_t lane, uint32_t slice) {
  Blocks blocks = {panel + slice / format.slices * format.bytes * PANEL, lane};
  Slice out = {0};
#define X(name, ID, ...) if (format.id == ID) decode_##name(&out, blocks, slice % format.slices);
  QUANTIZED(X)
#undef X
  return out;
}

INLINE size_t panel_bytes(Format format, uint32_t width) {
  return (size_t)(width / SLICE / format.slices) * format.bytes * PANEL;
}
