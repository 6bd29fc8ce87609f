// The replay loop and its barrier. One file of each port includes this, after it defines how a thread waits:
//   bool keep_spinning(uint32_t spins)                     pauses, and says whether to look again rather than sleep
//   void sleep_while(atomic_uint *word, uint32_t value)    may return early
//   void wake_all(atomic_uint *word)
#pragma once

#include "core.h"

void team_barrier(Team *team) {
  uint32_t phase = atomic_load(&team->phase);
  if (atomic_fetch_add(&team->arrived, 1) + 1 == team->threads) {
    atomic_store_explicit(&team->arrived, 0, memory_order_relaxed);
    atomic_store_explicit(&team->claimed, 0, memory_order_relaxed);
    if (atomic_load(&team->halt_wanted)) team->halted = true;  // only here, so that all stop at the same barrier
    atomic_store(&team->phase, phase + 1);
    if (atomic_load(&team->sleepers)) wake_all(&team->phase);
    return;
  }
  for (uint32_t spins = 0; keep_spinning(spins); spins++)
    if (atomic_load(&team->phase) != phase) return;
  atomic_fetch_add(&team->sleepers, 1);
  while (atomic_load(&team->phase) == phase) sleep_while(&team->phase, phase);
  atomic_fetch_sub(&team->sleepers, 1);
}

static void take_part(Team *team, uint32_t index) {
  team_barrier(team);  // where threads wait between jobs
  if (team->halted) return;
  const Worker worker = {team, index, team->job.rows};
  const uint32_t *code = team->job.code, *end = code + team->job.words;
  for (uint32_t steps = team->job.repeat; steps; steps--) {
    for (const uint32_t *instruction = code; instruction < end;) {
      team->interpret(&worker, instruction);
      instruction += instruction[1];  // before the barrier, after which the host may free the code
      team_barrier(team);
      if (team->halted) return;
    }
  }
}

void core_start(Team *team, Interpreter *interpret, uint8_t *const *buffers, uint32_t threads) {
  team->interpret = interpret;
  team->buffers = buffers;
  team->threads = threads;
}

void core_run(Team *team, const uint32_t *code, uint32_t words, uint32_t rows, uint32_t repeat) {
  // With nothing to run there would be no second barrier, and the next job could be written while this one is read.
  bool idle = !words || !rows || !repeat;
  if (team->halted || (idle && !atomic_load(&team->halt_wanted))) return;
  team->job.code = code;
  team->job.words = words;
  team->job.rows = rows;
  team->job.repeat = repeat;
  take_part(team, 0);
}

void core_serve(Team *team, uint32_t index) {
  do take_part(team, index);
  while (!team->halted);
}

void core_halt(Team *team) { atomic_store(&team->halt_wanted, true); }
