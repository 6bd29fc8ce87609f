// One host's session on the DSP. webgguf/backends/hexagon.py lays out its memory and gives the orders.
#pragma once

#include "core.h"
#include "qurt.h"

enum { MAX_CORES = 8, LINE = 128, STACK_BYTES = 256 << 10 };

// What a core has done since the load. Only the emulator counts instructions.
typedef struct {
  CACHE_LINE uint64_t instructions;
  uint64_t vector_instructions, read_bytes;
  uint8_t *lines;  // if the host asked: a byte for each line of memory, set once attention has touched it
} Counters;

// How the memory starts. The host writes each pointer as an offset, and 0 for none.
typedef struct {
  Counters counters[MAX_CORES];
  uint32_t split_heads, buffer_count;
  uint8_t *buffers[];
} Memory;

typedef struct Device Device;

typedef struct {
  Device *device;
  uint32_t index, thread;
  void *stack;
} Helper;

// Core 0 is the thread that the host's call arrives on.
struct Device {
  Team team;
  Memory *memory;
  uint32_t bytes, helper_count;
  Helper helpers[MAX_CORES - 1];
};

INLINE Memory *memory_of(const Worker *worker) { return ((Device *)worker->team)->memory; }

Interpreter interpret_hexagon;

// This thread's instructions so far, modulo 2^32.
typedef struct { uint32_t all, vector; } Executed;
Executed executed(void);
