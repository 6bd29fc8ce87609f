// What a host sees of the core. The core is freestanding: it allocates nothing and starts no thread.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define CACHE_LINE _Alignas(128)  // Apple's lines, and the pairs that Intel fetches

typedef struct Worker Worker;

// Runs one instruction. The core is compiled into one of these for each instruction set.
typedef void Interpreter(const Worker *worker, const uint32_t *instruction);

// The threads that run a Program. The host provides 1,024 zeroed bytes for it, aligned to 128.
typedef struct {
  Interpreter *interpret;
  uint8_t *const *buffers;
  uint32_t threads;
  struct {
    const uint32_t *code;
    uint32_t words, rows, repeat;
  } job;
  CACHE_LINE atomic_uint arrived;
  CACHE_LINE atomic_uint claimed;
  CACHE_LINE atomic_uint phase;
  atomic_uint sleepers;
  atomic_bool halt_wanted;
  bool halted;
} Team;
_Static_assert(sizeof(Team) <= 1024, "hosts allocate this much");

struct Worker {
  Team *team;
  uint32_t index, rows;
};

// `buffers` holds the address of each of the Program's buffers, aligned to 64.
void core_start(Team *team, Interpreter *interpret, uint8_t *const *buffers, uint32_t threads);
// Runs an entry `repeat` times over, as thread 0.
void core_run(Team *team, const uint32_t *code, uint32_t words, uint32_t rows, uint32_t repeat);
// Each other thread calls this once. It returns when the team halts.
void core_serve(Team *team, uint32_t index);
// Any thread may call this. The team halts for good within one instruction, or else at the next `core_run`.
void core_halt(Team *team);

// Returns once every thread has called it, and makes their writes visible to all.
void team_barrier(Team *team);

// A target whose cores are alike, and its own, defines this as true.
#ifndef EVEN_SHARES
#define EVEN_SHARES false
#endif

#if EVEN_SHARES
// Cuts the items 0 to `count` - 1 into one run for each thread.
#define FOR_SHARE(item, count, worker)                                                  \
  for (uint32_t item = (count) * (worker)->index / (worker)->team->threads,             \
                item##_end = (count) * ((worker)->index + 1) / (worker)->team->threads; \
       item < item##_end; item++)
#else
// Deals the items 0 to `count` - 1 to whichever thread is free. A barrier must come between two of these loops.
#define FOR_SHARE(item, count, worker)                      \
  for (uint32_t item = (worker)->index; item < (count);     \
       item = (worker)->team->threads +                     \
              atomic_fetch_add_explicit(&(worker)->team->claimed, 1, memory_order_relaxed))
#endif
