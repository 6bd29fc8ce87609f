// How a worker waits. A team of one never does, so the same code serves memory that is not shared.
#include "core.h"

// A worker cannot yield, so it soon sleeps. With 1 << 19, two threads on busy cores decoded at 6 tokens/s.
enum { SPINS = 1 << 16 };

static bool keep_spinning(uint32_t spins) { return spins < SPINS; }

static void sleep_while(atomic_uint *word, uint32_t value) {
  __builtin_wasm_memory_atomic_wait32((int *)word, (int)value, -1);
}

static void wake_all(atomic_uint *word) { __builtin_wasm_memory_atomic_notify((int *)word, UINT32_MAX); }

#include "team.h"
