// The core's ops on Hexagon's scalar unit. Quantised products go to HVX, in dots.c, and come back here to be scaled.
#define EVEN_SHARES true
#define OWN_PRODUCT
#define TOUCH touch
#include "device.h"
#include "portable.h"

static void touch(const Worker *worker, bool reading, const void *address, size_t bytes) {
  Memory *memory = memory_of(worker);
  Counters *core = &memory->counters[worker->index];
  if (!core->lines) return;
  size_t offset = (const uint8_t *)address - (const uint8_t *)memory;
  for (size_t line = offset / LINE; line * LINE < offset + bytes; line++) core->lines[line] = true;
  if (reading) core->read_bytes += bytes;
}

#define INTERPRETER interpret_core
#include "dots.h"
#include "interpreter.h"
#include "split.h"

// The decoder's quants go unused here, so only its scales are computed.
INLINE void multiply_slice(Sums *restrict sums, Format format, const uint8_t *panel, uint32_t slice,
                           const Quantized *restrict x, uint32_t rows) {
  uint32_t parts = SLICE / format.span;
  Dots dots[2 * TILE];
#define X(name, ID, ...) \
  if (format.id == ID) dots_##name(dots, panel, slice, x->quads, sizeof(Quantized) / 4, rows);
  QUANTIZED(X)
#undef X
  _Pragma("nounroll") for (uint32_t column = 0; column < COLUMNS; column++) {
    Slice w = decode(format, panel, column * LANES, slice);
    for (uint32_t row = 0; row < rows; row++) {
      UNROLLED for (uint32_t part = 0; part < parts; part++) {
        Floats dot = to_floats(((Ints *)&dots[row * parts + part])[column]);
        sums[row][column] += w.offset[part] * (parts == 1 ? x[row].sum : x[row].half_sums[part]);
        sums[row][column] += dot * (w.scale[part] * x[row].scale);
      }
    }
  }
}

void interpret_hexagon(const Worker *worker, const uint32_t *instruction) {
  Executed before = executed();
  if (instruction[0] == OP_attention) split_attention(worker, (const Attention *)(instruction + 2));
  else interpret_core(worker, instruction);
  Executed after = executed();
  Counters *core = &memory_of(worker)->counters[worker->index];
  core->instructions += after.all - before.all;
  core->vector_instructions += after.vector - before.vector;
}
