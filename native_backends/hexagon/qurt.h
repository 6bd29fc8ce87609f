// What a Snapdragon's DSP gives a library (QuRT and its C library), and what FastRPC calls in it. It is declared here
// so that building needs no Hexagon SDK. emulator.c provides the same on Linux.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SHARED __attribute__((visibility("default")))

typedef struct {
  char name[16];
  uint8_t partition, profiling_id;
  uint16_t priority;
  uint8_t flags, bus_priority;
  uint16_t timetest_id;
  uint32_t stack_bytes;
  void *stack;
  uint32_t detached, spare[8];  // later versions append fields
} ThreadSettings;

SHARED int qurt_thread_create(uint32_t *thread, ThreadSettings *settings, void (*entry)(void *), void *argument);
SHARED int qurt_thread_join(uint32_t thread, int *status);
SHARED void qurt_thread_exit(int status);
SHARED int qurt_futex_wait(void *word, int value);
SHARED int qurt_futex_wake(void *word, int count);
SHARED void *memalign(size_t alignment, size_t bytes);
SHARED void free(void *memory);

typedef union {
  struct { void *data; size_t bytes; };
  uint64_t handle;
} Argument;

// A call's `shape` is its method, and its counts of buffers in and out and of handles in and out.
#define SHAPE(method, in, out, handles_in, handles_out) \
  ((method) << 24 | (in) << 16 | (out) << 8 | (handles_in) << 4 | (handles_out))
enum { OPEN = SHAPE(0, 2, 0, 0, 1), CLOSE = SHAPE(1, 0, 0, 1, 0), OBEY = SHAPE(2, 2, 1, 0, 0) };

typedef struct { uint32_t kind, offset, size, rows, repeat; } Order;

// `OBEY` takes an Order and its data, and fills the reply.
SHARED int webgguf_skel_handle_invoke(uint64_t handle, uint32_t shape, Argument *arguments);
