// The core's decoders on HVX vectors, and `vrmpy`. Their scales go unused here, so no float instruction is left.
// A panel fills half a vector. The other half holds the 64 bytes that follow, and its sums are ignored.
#define LANES 32
#define DOT DOT_UNSIGNED
#include "dots.h"

INLINE Ints dot_add(Ints sum, Words weights, uint32_t x) {
  return __builtin_HEXAGON_V6_vrmpybus_acc_128B(sum, (Ints)weights, (int32_t)x);
}

INLINE Floats load_halves(const void *from) { return widen_halves(load_shorts(from)); }

INLINE void dots(Dots *out, Format format, const uint8_t *panel, uint32_t slice, const uint32_t *x, uint32_t stride,
                 uint32_t rows) {
  Slice w = decode(format, panel, 0, slice);
  uint32_t quads = format.span / 4;
  for (; rows; rows--, x += stride) {
    UNROLLED for (uint32_t first = 0; first < QUADS; first += quads) {
      Ints sum = {0};
      UNROLLED for (uint32_t i = 0; i < quads; i++) sum = dot_add(sum, w.quants[first + i], x[first + i]);
      *(Ints *)out++ = sum;
    }
  }
}

#define X(name, ...)                                                                                    \
  void dots_##name(Dots *out, const uint8_t *panel, uint32_t slice, const uint32_t *x, uint32_t stride, \
                   uint32_t rows) {                                                                     \
    dots(out, (Format){__VA_ARGS__}, panel, slice, x, stride, rows);                                    \
  }
QUANTIZED(X)
