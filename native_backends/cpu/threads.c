// How a native thread waits: it spins, then offers its core to others, and then sleeps.
#include <pthread.h>
#include <sched.h>

#include "core.h"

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
  if (spins % SPINS_A_YIELD == SPINS_A_YIELD - 1) sched_yield();
  return spins < SPINS;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void sleep_while(atomic_uint *word, uint32_t value) {
  pthread_mutex_lock(&lock);
  if (atomic_load(word) == value) pthread_cond_wait(&changed, &lock);
  pthread_mutex_unlock(&lock);
}

static void wake_all(__attribute__((unused)) atomic_uint *word) {
  pthread_mutex_lock(&lock);
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
}

#include "team.h"
