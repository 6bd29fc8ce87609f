// The decoders of IQ1, IQ2 and IQ3, whose quants name points of a grid. A slice is four groups of 8 weights.
//
// A group is worked on as one word: nibble 2i is weight i, and nibble 2i + 1 is weight i + 4. The generated grids have
// that order, and give each weight's level, which is its place among the format's few magnitudes.
#pragma once

#include "generated_grids.h"
#include "slice.h"

enum { GROUPS = SLICE / 8 };

// By level, and then by level with the sign in bit 3. IQ2 has three levels, and repeating them shortens a tree.
static const int8_t IQ2_VALUES[16] = {8, 25, 43, 43, 8, 25, 43, 43, -8, -25, -43, -43, -8, -25, -43, -43};
static const int8_t IQ3_XXS_VALUES[16] = {2, 6, 10, 14, 18, 22, 26, 31, -2, -6, -10, -14, -18, -22, -26, -31};

INLINE void set_group(Slice *out, uint32_t group, Words nibbles) {
  out->quants[2 * group] = nibbles & 0x0f0f0f0f;
  out->quants[2 * group + 1] = nibbles >> 4 & 0x0f0f0f0f;
}

// The low 7 bits, each in bit 3 of its weight's nibble.
INLINE Words seven_signs(Words bits) { return (bits & 127) * (BITS_TO_BYTES << 3) & 0x08888888; }
INLINE Words eight_signs(Words bits) { return seven_signs(bits) | (bits << 24 & 0x80000000); }

// The eighth is not stored: it makes their count even. The product counts them in the top nibble.
INLINE Words even_signs(Words bits) {
  Words signs = seven_signs(bits);
  return signs | (signs * 0x11111110 & 0x80000000);
}

// A block's scale times the odd number that a subscale stands for.
INLINE Floats times_odd(Floats scale, Words subscale) { return scale * to_floats((Ints)(2 * subscale + 1)); }

// The magnitudes are 1, 3, ... 15, so the weights are evenly spaced, and a quant's complement is its negative.
// An entry of the grid has the two points that differ in their high bit.
#define IQ3_S_BITS 4
INLINE void decode_iq3_s(Slice *out, Blocks b, uint32_t slice) {
  Words high = bits_from(b, IQ3_S_HIGH, 8 * slice), signs = word_at(b, IQ3_S_SIGNS_SUBSCALES + 4 * slice);
  UNROLLED for (uint32_t group = 0; group < GROUPS; group++) {
    Words negative = eight_signs(signs >> 8 * group), flips = (negative - (negative >> 3)) | (~negative & 0x88888888);
    UNROLLED for (uint32_t i = 2 * group; i < 2 * group + 2; i++) {
      Words both = entries_from(IQ3_S_GRID, b, IQ3_S_QUANTS + 8 * slice, 8 * i, 8);
      Words is_high = (Words)((Ints)(high << (31 - i)) >> 31), levels = (both & ~is_high) | (both >> 4 & is_high);
      out->quants[i] = (levels ^ flips >> i % 2 * 4) & 0x0f0f0f0f;
    }
  }
  Words subscale = bits_from(b, IQ3_S_SIGNS_SUBSCALES + 32, 4 * slice) & 15;
  set_scale(out, 0, times_odd(half_at(b, IQ3_S_SCALE) * 2.0f, subscale), 7.5f);
}

#define IQ3_XXS_BITS 6
INLINE void decode_iq3_xxs(Slice *out, Blocks b, uint32_t slice) {
  Words signs = word_at(b, IQ3_XXS_SIGNS + 4 * slice);
  UNROLLED for (uint32_t group = 0; group < GROUPS; group++) {
    Words levels = entries_from(IQ3_XXS_GRID, b, IQ3_XXS_QUANTS + 8 * slice, 16 * group, 8);
    levels |= entries_from(IQ3_XXS_GRID, b, IQ3_XXS_QUANTS + 8 * slice, 16 * group + 8, 8) << 4;
    set_group(out, group, levels | even_signs(signs >> 7 * group));
  }
  look_up(out, IQ3_XXS_VALUES, 31, times_odd(half_at(b, IQ3_XXS_SCALE) * 0.5f, signs >> 28));
}

// Each half of the slice has a nibble of `subscales`.
INLINE void finish_iq2(Slice *out, Floats scale, Words subscales) {
  look_up(out, IQ2_VALUES, 43, times_odd(scale * 0.125f, subscales & 15));
  set_scale(out, 1, times_odd(scale * 0.125f, subscales >> 4 & 15), 43);
}

#define IQ2_S_BITS 7
INLINE void decode_iq2_s(Slice *out, Blocks b, uint32_t slice) {
  Words low = word_at(b, IQ2_S_QUANTS + 4 * slice), high = bits_from(b, IQ2_S_HIGH_SUBSCALES, 8 * slice);
  Words signs = word_at(b, IQ2_S_SIGNS + 4 * slice);
  UNROLLED for (uint32_t group = 0; group < GROUPS; group++) {
    Words point = (low >> 8 * group & 255) | (high << (8 - 2 * group) & 0x300);
    set_group(out, group, words_at(IQ2_S_GRID, point) | eight_signs(signs >> 8 * group));
  }
  finish_iq2(out, half_at(b, IQ2_S_SCALE), bits_from(b, IQ2_S_HIGH_SUBSCALES + 8, 8 * slice));
}

#define IQ2_XS_BITS 7
INLINE void decode_iq2_xs(Slice *out, Blocks b, uint32_t slice) {
  UNROLLED for (uint32_t group = 0; group < GROUPS; group++) {
    Words levels = entries_from(IQ2_XS_GRID, b, IQ2_XS_QUANTS + 8 * slice, 16 * group, 9);
    set_group(out, group, levels | even_signs(bits_from(b, IQ2_XS_QUANTS + 8 * slice, 16 * group + 9)));
  }
  finish_iq2(out, half_at(b, IQ2_XS_SCALE), bits_from(b, IQ2_XS_SUBSCALES, 8 * slice));
}

#define IQ2_XXS_BITS 7
INLINE void decode_iq2_xxs(Slice *out, Blocks b, uint32_t slice) {
  Words signs = word_at(b, IQ2_XXS_QUANTS + 8 * slice + 4);
  UNROLLED for (uint32_t group = 0; group < GROUPS; group++) {
    Words levels = entries_from(IQ2_XXS_GRID, b, IQ2_XXS_QUANTS + 8 * slice, 8 * group, 8);
    set_group(out, group, levels | even_signs(signs >> 7 * group));
  }
  finish_iq2(out, half_at(b, IQ2_XXS_SCALE), signs >> 28);
}

// IQ1's levels stand for -1, 0 and 1, and a bit moves them an eighth up or down.
#define IQ1_S_BITS 2
INLINE void decode_iq1_s(Slice *out, Blocks b, uint32_t slice) {
  Words low = word_at(b, IQ1_S_QUANTS + 4 * slice), high = bits_from(b, IQ1_S_HIGH, 16 * slice);
  UNROLLED for (uint32_t group = 0; group < GROUPS; group++)
    set_group(out, group, words_at(IQ1_S_GRID, (low >> 8 * group & 255) | (high >> 3 * group & 7) << 8));
  out->scale[0] = times_odd(half_at(b, IQ1_S_SCALE), high >> 12 & 7);
  out->offset[0] = out->scale[0] * choose((high & 0x8000) == 0, splat(-0.875f), splat(-1.125f));
}

// Each group has such a bit, so quants count in quarters. The f16 scale is the top nibbles of four half words.
#define IQ1_M_BITS 4
INLINE void decode_iq1_m(Slice *out, Blocks b, uint32_t slice) {
  Words low = word_at(b, IQ1_M_QUANTS + 4 * slice), high = bits_from(b, IQ1_M_HIGH, 16 * slice);
  UNROLLED for (uint32_t group = 0; group < GROUPS; group++) {
    Words levels = words_at(IQ1_S_GRID, (low >> 8 * group & 255) | (high >> 4 * group & 7) << 8);
    Words up = ((high >> (4 * group + 3) & 1) - 1) & 0x11111111;
    set_group(out, group, levels << 2 | up);
  }
  Words tops = word_at(b, IQ1_M_SCALE_NIBBLES) >> 12 & 0xf000f;
  tops |= word_at(b, IQ1_M_SCALE_NIBBLES + 4) >> 4 & 0xf000f00;
  Floats scale = widen_halves(tops | tops >> 12) * 0.25f;
  Words subscales = bits_from(b, IQ1_M_SCALE_NIBBLES, slice / 2 * 16 + slice % 2 * 6);
  UNROLLED for (uint32_t i = 0; i < 2; i++) set_scale(out, i, times_odd(scale, subscales >> 3 * i & 7), 4.5f);
}
