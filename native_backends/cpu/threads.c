// How a native thread waits: it spins, then offers its core to others, and then sleeps.
#include "core.h"
#include "system.h"

enum {
  SPINS = 1 << 14,       // some 0.4 ms at 25 ns a pause, to outlast Python's turn between two submits
  SPINS_A_YIELD = 1024,  // the thread that is awaited may need this core
};

static bool keep_spinning(uint32_t spins) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");  // `yield` takes no time on most cores
#endif
  if (spins % SPINS_A_YIELD == SPINS_A_YIELD - 1) yield_core();
  return spins < SPINS;
}

static Lock lock = NEW_LOCK;
static Condition changed = NEW_CONDITION;

static void sleep_while(atomic_uint *word, uint32_t value) {
  acquire(&lock);
  if (atomic_load(word) == value) await_condition(&changed, &lock);
  release(&lock);
}

static void wake_all(__attribute__((unused)) atomic_uint *word) {
  acquire(&lock);
  signal_all(&changed);
  release(&lock);
}

#include "team.h"

#ifdef _WIN32
int DllMainCRTStartup(void) { return true; }  // what a C library would have given the loader
#else
// A forked child's condition still counts its parent's sleepers, and a signal would wait for them to wake.
static void forget_sleepers(void) { lock = (Lock)NEW_LOCK, changed = (Condition)NEW_CONDITION; }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(0, 0, forget_sleepers); }
#endif
