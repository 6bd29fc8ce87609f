// The product of one panel of weights with up to `TILE` rows of activations. A slice of the panel is decoded into
// registers once, and every row then streams past it.
#pragma once

#include "formats.h"
#include "numbers.h"

enum {
  TILE = 32,                 // rows of activations; on Zen 3, 16 to 64 prefill alike
  PREFETCH_BYTES = 2048,     // one Zen 3 core decodes Q8_0 at 113 tokens/s with this, 93 with 768 and 80 with none
  OUTLIER = 3,               // times the mean scale. SmolLM2 has such a slice in 40, and they cause half of its KL
  DOT_ROWS = 4,              // whose dot products are made together
  FLOAT_ROWS = 8 / COLUMNS,  // the same for float weights: two multipliers of four cycles each need eight sums
  FLOAT_DEPTH = 128,         // float weights of each row that are widened at a time, which makes 8 KiB
  FEW_ROWS = 8,              // for fewer, widening them into memory does not pay
};

typedef Floats Sums[COLUMNS];

// 32 activations as signed bytes. The sums are of the values that those stand for: all, and each half.
typedef struct {
  uint32_t quads[QUADS];
  float scale, sum, half_sums[2];
} Quantized;
_Static_assert(sizeof(Quantized) == QUANTIZED_BYTES, "the compiler sizes the workspace by this");

// One outlier coarsens its whole slice. So what rounding left of that slice is quantised again, and multiplied too.
typedef struct {
  Quantized left;
  uint32_t slice;
} Remainder;
_Static_assert(sizeof(Remainder) == REMAINDER_BYTES, "and by this");

typedef struct {
  uint32_t count;
  Remainder each[];
} Remainders;

// Some rows of activations. Slice `s` of row `r` is `quantized[s * rows + r]`. With two `passes`, what rounding left of
// every slice follows those, in the same order, and there are no remainders.
typedef struct {
  float *floats;
  Quantized *quantized;
  uint8_t *remainders;
  uint32_t rows, width, passes;
} Tile;

// Fewer than half of a row's slices can be that far above their mean.
INLINE size_t remainders_bytes(uint32_t width) { return sizeof(Remainders) + width / SLICE / 2 * sizeof(Remainder); }

INLINE Remainders *remainders_of(Tile x, uint32_t row) {
  return (Remainders *)(x.remainders + row * remainders_bytes(x.width));
}

static void quantize(Quantized *restrict out, const float *restrict x) {
  uint32_t top = 0;  // comparing bits lets a NaN win, and so reach the result
  for (int i = 0; i < SLICE; i++) top = most(top, bits_of(x[i]) & 0x7fffffff);
  float scale = float_of(top) / 127, inverse = scale > 0x1p-126f ? 1 / scale : 0;
  int8_t quants[SLICE];
  Floats rounded[SLICE / LANES], halves[2] = {0};  // sums of such small whole numbers are exact
  UNROLLED for (int i = 0; i < SLICE / LANES; i++) {
    rounded[i] = load(x + i * LANES) * inverse + ROUNDER;
    halves[2 * i * LANES / SLICE] += rounded[i] - ROUNDER;
  }
  for (int i = 0; i < SLICE; i++) quants[i] = (int8_t)((uint32_t *)rounded)[i];
  __builtin_memcpy(out->quads, quants, SLICE);
  float sums[2] = {lane_sum(halves[0]), lane_sum(halves[1])};
  out->scale = scale;
  out->sum = scale * (sums[0] + sums[1]);
  for (int half = 0; half < 2; half++) out->half_sums[half] = scale * sums[half];
}

static void quantize_row(Tile tile, uint32_t row, const float *x) {
  uint32_t slices = tile.width / SLICE;
  float scales = 0;
  for (uint32_t slice = 0; slice < slices; slice++) {
    Quantized *out = &tile.quantized[slice * tile.rows + row];
    quantize(out, x + slice * SLICE);
    scales += out->scale;
  }
  Remainders *remainders = remainders_of(tile, row);
  remainders->count = 0;
  for (uint32_t slice = 0; slice < slices; slice++) {
    const Quantized *rounded = &tile.quantized[slice * tile.rows + row];
    if (tile.passes == 1 && !(rounded->scale * (float)slices > OUTLIER * scales)) continue;
    float left[SLICE];
    for (int i = 0; i < SLICE; i++) left[i] = x[slice * SLICE + i] - rounded->scale * ((int8_t *)rounded->quads)[i];
    if (tile.passes == 1) {
      Remainder *remainder = &remainders->each[remainders->count++];
      quantize(&remainder->left, left);
      remainder->slice = slice;
    } else {
      quantize(&tile.quantized[(slices + slice) * tile.rows + row], left);
    }
  }
}

// Of `count` rows, from quad `first` of each. The rows' chains of additions take turns, since each waits for itself.
INLINE void dot_quads(Ints *totals, const Words *weights, const Quantized *x, uint32_t count, uint32_t first,
                      uint32_t quads, uint32_t bits) {
  UNROLLED for (uint32_t row = 0; row < count; row++) totals[row] = (Ints){0};
  if (bits == 8 && DOT == DOT_NARROW) {  // a nibble at a time
    UNROLLED for (uint32_t row = 0; row < count; row++) {
      Ints low = {0}, high = {0};
      UNROLLED for (uint32_t i = first; i < first + quads; i++) {
        low = dot_add(low, weights[i] & 0x0f0f0f0f, x[row].quads[i]);
        high = dot_add(high, weights[i] >> 4 & 0x0f0f0f0f, x[row].quads[i]);
        OPAQUE(low);
        OPAQUE(high);
      }
      totals[row] = dot_total(low) + dot_total(high) * 16;
    }
    return;
  }
  // How many fit a 16-bit sum: 8 * 2 * 15 * 127 is 30,480, and each further bit halves that.
  uint32_t run = DOT == DOT_NARROW ? least(quads, 8 >> (most(bits, 4) - 4)) : quads;
  UNROLLED for (uint32_t start = first; start < first + quads; start += run) {
    Ints sums[DOT_ROWS] = {0};
    UNROLLED for (uint32_t i = start; i < start + run; i++)
      UNROLLED for (uint32_t row = 0; row < count; row++) {
        sums[row] = dot_add(sums[row], weights[i], x[row].quads[i]);
        OPAQUE(sums[row]);
      }
    UNROLLED for (uint32_t row = 0; row < count; row++) totals[row] += dot_total(sums[row]);
  }
}

INLINE void add_rows(Sums *restrict sums, uint32_t column, const Slice *w, const Quantized *restrict x, uint32_t count,
                     uint32_t bits, uint32_t span) {
  uint32_t quads = span / 4, parts = SLICE / span;
  OPAQUE(x);
  OPAQUE(sums);
  UNROLLED for (uint32_t part = 0; part < parts; part++) {
    Ints dots[DOT_ROWS];
    dot_quads(dots, w->quants, x, count, part * quads, quads, bits);
    UNROLLED for (uint32_t row = 0; row < count; row++) {
      float x_sum = parts == 1 ? x[row].sum : x[row].half_sums[part];
      Floats sum = multiply_add(w->offset[part], splat(x_sum), sums[row][column]);
      sums[row][column] = multiply_add(to_floats(dots[row]), w->scale[part] * x[row].scale, sum);
    }
  }
}

INLINE void add_slice(Sums *restrict sums, uint32_t column, const Slice *w, const Quantized *restrict x, uint32_t rows,
                      uint32_t bits, uint32_t span) {
  const Quantized *end = x + rows;
  if (DOT != DOT_NARROW)  // whose additions take one cycle
    for (; end - x >= DOT_ROWS; x += DOT_ROWS, sums += DOT_ROWS) add_rows(sums, column, w, x, DOT_ROWS, bits, span);
  for (; x < end; x++, sums++) add_rows(sums, column, w, x, 1, bits, span);
}

// WASM has no prefetch, so it loads a byte of each line to come. Two Zen 3 cores decode Q8_0 at 58 tokens/s with this,
// and at 26 without.
INLINE void touch_ahead(__attribute__((unused)) const volatile uint8_t *at, __attribute__((unused)) uint32_t bytes) {
#ifdef __wasm__
  UNROLLED for (uint32_t line = 0; line < bytes; line += 64) (void)at[line + PREFETCH_BYTES];
#endif
}

// A target whose integer vectors are apart from its floats defines `OWN_PRODUCT`, and this function.
INLINE void multiply_slice(Sums *restrict sums, Format format, const uint8_t *panel, uint32_t slice,
                           const Quantized *restrict x, uint32_t rows);

#ifndef OWN_PRODUCT
INLINE void multiply_slice(Sums *restrict sums, Format format, const uint8_t *panel, uint32_t slice,
                           const Quantized *restrict x, uint32_t rows) {
  uint32_t slice_bytes = format.bytes * PANEL / format.slices;
  UNROLLED for (uint32_t line = 0; line < slice_bytes; line += 64)
    __builtin_prefetch(panel + slice * slice_bytes + line + PREFETCH_BYTES);
  for (uint32_t column = 0; column < COLUMNS; column++) {
    touch_ahead(panel + slice * slice_bytes + column * (slice_bytes / COLUMNS), slice_bytes / COLUMNS);
    Slice w = decode(format, panel, column * LANES, slice);
    if (format.bits == 8 && DOT == DOT_SIGNED) {
      UNROLLED for (int i = 0; i < QUADS; i++) w.quants[i] ^= 0x80808080;
      UNROLLED for (int i = 0; i < 2; i++) w.offset[i] += w.scale[i] * 128.0f;
    }
    add_slice(sums, column, &w, x, rows, format.bits, format.span);
  }
}
#endif

INLINE void multiply_quantized(Sums *restrict sums, Format format, const uint8_t *panel, Tile x) {
  uint32_t slices = x.width / SLICE;
  for (uint32_t pass = 0; pass < x.passes; pass++) {
    const Quantized *own = x.quantized + pass * slices * x.rows;
    if (x.rows == 1)  // a copy of the loop for decoding a token, whose sums stay in registers
      for (uint32_t at = 0; at < slices; at++) multiply_slice(sums, format, panel, at, own + at, 1);
    else
      for (uint32_t at = 0; at < slices; at++) multiply_slice(sums, format, panel, at, own + at * x.rows, x.rows);
  }
  for (uint32_t row = 0; row < x.rows; row++) {
    const Remainders *remainders = remainders_of(x, row);
    for (const Remainder *each = remainders->each; each < remainders->each + remainders->count; each++)
      multiply_slice(sums + row, format, panel, each->slice, &each->left, 1);
  }
}

INLINE void add_floats(Sums *restrict sums, uint32_t type, const uint8_t *panel, Tile x, uint32_t first,
                       uint32_t count) {
  for (uint32_t column = 0; column < COLUMNS; column++) {
    Floats w[QUADS];
    UNROLLED for (uint32_t i = 0; i < count; i++)
      w[i] = load_as(type, panel + ((first + i) * PANEL + column * LANES) * size_of(type));
    for (uint32_t row = 0; row < x.rows; row++) {
      const float *values = x.floats + row * x.width + first;
      Floats sum = w[0] * values[0];
      UNROLLED for (uint32_t i = 1; i < count; i++) sum = multiply_add(w[i], splat(values[i]), sum);
      sums[row][column] += sum;
    }
  }
}

// `count` rows of activations, `width` apart, pass over `depth` rows of widened weights. Their sums stay in registers.
INLINE void add_widened(Sums *restrict sums, const Sums *restrict w, uint32_t depth, const float *restrict x,
                        size_t width, uint32_t count) {
  Sums own[FLOAT_ROWS];
  UNROLLED for (uint32_t n = 0; n < count * COLUMNS; n++) ((Floats *)own)[n] = ((Floats *)sums)[n];
  for (const Sums *end = w + depth; w < end; w++, x++)
    UNROLLED for (uint32_t row = 0; row < count; row++)
      UNROLLED for (uint32_t column = 0; column < COLUMNS; column++)
        own[row][column] = multiply_add((*w)[column], splat(x[row * width]), own[row][column]);
  UNROLLED for (uint32_t n = 0; n < count * COLUMNS; n++) ((Floats *)sums)[n] = ((Floats *)own)[n];
}

static void multiply_widened(Sums *sums, const Sums *w, uint32_t first, uint32_t depth, Tile x) {
  uint32_t row = 0;
  for (; row + FLOAT_ROWS <= x.rows; row += FLOAT_ROWS)
    add_widened(sums + row, w, depth, x.floats + (size_t)row * x.width + first, x.width, FLOAT_ROWS);
  for (; row < x.rows; row++) add_widened(sums + row, w, depth, x.floats + (size_t)row * x.width + first, x.width, 1);
}

INLINE void multiply_floats(Sums *restrict sums, uint32_t type, const uint8_t *matrix, uint32_t panel, Tile x) {
  const uint8_t *weights = matrix + (size_t)panel * PANEL * x.width * size_of(type);
  uint32_t first = 0;
  if (x.rows < FEW_ROWS) {
    for (; first + QUADS <= x.width; first += QUADS) add_floats(sums, type, weights, x, first, QUADS);
    for (; first < x.width; first++) add_floats(sums, type, weights, x, first, 1);
  }
  for (; first < x.width; first += FLOAT_DEPTH) {
    Sums widened[FLOAT_DEPTH];
    uint32_t depth = least(FLOAT_DEPTH, x.width - first);
    for (uint32_t i = 0; i < depth; i++)
      UNROLLED for (uint32_t column = 0; column < COLUMNS; column++)
        widened[i][column] = load_as(type, weights + ((size_t)(first + i) * PANEL + column * LANES) * size_of(type));
    multiply_widened(sums, widened, first, depth, x);
  }
}

INLINE bool is_float(uint32_t type) { return type == F32 || type == F16 || type == BF16; }

// A function for each format, since a WASM engine allocates registers badly in one huge function.
#define X(name, ...)                                                                                             \
  __attribute__((noinline)) static void multiply_##name(Sums *sums, const uint8_t *matrix, uint32_t panel, Tile x) { \
    const Format format = {__VA_ARGS__};                                                                         \
    multiply_quantized(sums, format, matrix + panel * panel_bytes(format, x.width), x);                          \
  }
QUANTIZED(X)
#undef X

// Adds the products to `sums`.
static void multiply(Sums *sums, uint32_t type, const uint8_t *matrix, uint32_t panel, Tile x) {
  switch (type) {
    case F32: multiply_floats(sums, F32, matrix, panel, x); break;
    case F16: multiply_floats(sums, F16, matrix, panel, x); break;
    case BF16: multiply_floats(sums, BF16, matrix, panel, x); break;
#define X(name, ID, ...) case ID: multiply_##name(sums, matrix, panel, x); break;
    QUANTIZED(X)
#undef X
    default: __builtin_trap();
  }
}
