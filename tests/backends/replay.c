// The core as a program, for sanitizers and emulators: `replay INSTRUCTION_SET THREADS`. It reads the orders of
// replay.py. Each buffer is an allocation of its own, so that a sanitizer sees any overrun.
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../native_backends/cpu/cpu.h"

enum { ALLOCATE, WRITE, RUN, READ };
enum { MAX_BUFFERS = 1024, MAX_THREADS = 16 };

static Team team;
static uint8_t *buffers[MAX_BUFFERS];

static void *serve(void *index) {
  core_serve(&team, (uint32_t)(uintptr_t)index);
  return NULL;
}

static void receive(void *into, size_t size) {
  if (fread(into, 1, size, stdin) != size) abort();
}

static void obey(uint32_t kind, uint32_t a, uint32_t b, uint32_t size) {
  if (kind == ALLOCATE) {
    free(buffers[a]);
    if (posix_memalign((void **)&buffers[a], 64, size)) abort();
    memset(buffers[a], 0, size);
  } else if (kind == WRITE) {
    receive(buffers[a] + b, size);
  } else if (kind == RUN) {
    uint32_t *code = malloc(size);
    receive(code, size);
    core_run(&team, code, size / 4, a, b);
    free(code);
  } else {
    fwrite(buffers[a] + b, 1, size, stdout);
    fflush(stdout);
  }
}

int main(int count, char **arguments) {
  Interpreter *interpreter = count == 3 ? core_interpreter(arguments[1]) : NULL;
  if (!interpreter) return 2;
  uint32_t threads = (uint32_t)atoi(arguments[2]), order[4];
  pthread_t helpers[MAX_THREADS];
  core_start(&team, interpreter, buffers, threads);
  for (uintptr_t i = 1; i < threads; i++) pthread_create(&helpers[i], NULL, serve, (void *)i);
  while (fread(order, sizeof order, 1, stdin)) obey(order[0], order[1], order[2], order[3]);
  core_halt(&team);
  core_run(&team, NULL, 0, 0, 0);
  for (uint32_t i = 1; i < threads; i++) pthread_join(helpers[i], NULL);
  return 0;
}
