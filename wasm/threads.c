// How a worker waits. A team of one never does, so the same code serves memory that is not shared.
#include "core.h"

enum { SPINS = 1 << 19 };  // WASM has no pause, so a spin is about a nanosecond; this outlasts a message's trip

static bool keep_spinning(uint32_t spins) { return spins < SPINS; }

static void sleep_while(atomic_uint *word, uint32_t value) {
  __builtin_wasm_memory_atomic_wait32((int *)word, (int)value, -1);
}

static void wake_all(atomic_uint *word) { __builtin_wasm_memory_atomic_notify((int *)word, UINT32_MAX); }

#include "team.h"
