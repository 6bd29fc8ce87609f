// Stands in for QuRT and FastRPC under qemu-hexagon, on Linux's system calls, so that the phone's objects run as they
// are. A request on stdin is an Order, the sizes of its data and its reply, and the data. A status and the reply go
// to stdout.
#include "device.h"

enum { SYS_READ = 63, SYS_WRITE = 64, SYS_EXIT = 93, SYS_EXIT_GROUP = 94, SYS_FUTEX = 98 };
enum { SYS_MUNMAP = 215, SYS_CLONE = 220, SYS_MMAP = 222, SYS_PRLIMIT = 261 };
enum { FUTEX_WAIT = 0, FUTEX_WAKE = 1, READ_AND_WRITE = 3, PRIVATE_AND_ANONYMOUS = 0x22, RLIMIT_CORE = 4 };
enum { AS_A_THREAD = 0x50f00, CLEAR_WORD_AT_EXIT = 0x200000 };
enum { MESSAGE_BYTES = 1 << 20 };

static long call_linux(long number, long a, long b, long c, long d, long e) {
  register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d;
  register long r4 __asm__("r4") = e, r5 __asm__("r5") = 0, r6 __asm__("r6") = number;
  __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
  return r0;
}

int qurt_futex_wait(void *word, int value) { return call_linux(SYS_FUTEX, (long)word, FUTEX_WAIT, value, 0, 0); }
int qurt_futex_wake(void *word, int count) { return call_linux(SYS_FUTEX, (long)word, FUTEX_WAKE, count, 0, 0); }
void qurt_thread_exit(int status) { call_linux(SYS_EXIT, status, 0, 0, 0, 0); }

// A block is a mapping of its own, with its size in the line before it.
void *memalign(__attribute__((unused)) size_t alignment, size_t bytes) {
  unsigned long start = call_linux(SYS_MMAP, 0, bytes + LINE, READ_AND_WRITE, PRIVATE_AND_ANONYMOUS, -1);
  if (start > -4096ul) return NULL;
  *(size_t *)start = bytes + LINE;
  return (void *)(start + LINE);
}

void free(void *memory) {
  long start = (long)memory - LINE;
  if (memory) call_linux(SYS_MUNMAP, start, *(long *)start, 0, 0, 0);
}

// A thread is named by the lowest word of its stack, which Linux clears when the thread ends.
int qurt_thread_create(uint32_t *thread, ThreadSettings *settings, void (*entry)(void *), void *argument) {
  uint32_t *running = settings->stack;
  *running = true;
  *thread = (uint32_t)running;
  register long r0 __asm__("r0") = AS_A_THREAD | CLEAR_WORD_AT_EXIT;
  register long r1 __asm__("r1") = (long)running + settings->stack_bytes;
  register long r3 __asm__("r3") = (long)running, r4 __asm__("r4") = (long)running, r6 __asm__("r6") = SYS_CLONE;
  __asm__ volatile(
      "trap0(#1)\n p0 = cmp.eq(r0, #0)\n if (!p0) jump 1f\n r0 = %[argument]\n callr %[entry]\n 1:"
      : "+&r"(r0)
      : "r"(r1), "r"(r3), "r"(r4), "r"(r6), [entry] "r"(entry), [argument] "r"(argument)
      : "p0", "memory");
  return r0 < 0;
}

int qurt_thread_join(uint32_t thread, int *status) {
  while (atomic_load((atomic_uint *)thread)) qurt_futex_wait((void *)thread, true);
  return *status = 0;
}

// qemu keeps a thread's counts of instructions in c21, and of HVX instructions in c22. Hardware has no such registers.
Executed executed(void) {
  register uint32_t all __asm__("r0"), vector __asm__("r1");
  __asm__ volatile(".word 0x6a15c000\n .word 0x6a16c001" : "=r"(all), "=r"(vector));  // r0 = c21; r1 = c22
  return (Executed){all, vector};
}

// Ends the program when the host has gone.
static void transfer(long direction, void *data, size_t bytes) {
  for (long done = 0, moved; done < (long)bytes; done += moved) {
    moved = call_linux(direction, direction == SYS_WRITE, (long)data + done, bytes - done, 0, 0);
    if (moved <= 0) call_linux(SYS_EXIT_GROUP, 0, 0, 0, 0, 0);
  }
}

SHARED void _start(void) {
  static uint64_t data[MESSAGE_BYTES / 8], reply[MESSAGE_BYTES / 8], nothing[2];
  call_linux(SYS_PRLIMIT, 0, RLIMIT_CORE, (long)nothing, 0, 0);  // a crash would otherwise dump the model to disk
  Argument opening[3] = {0};
  if (webgguf_skel_handle_invoke(0, OPEN, opening)) __builtin_trap();
  for (;;) {
    struct { Order order; uint32_t data_bytes, reply_bytes; } request;
    transfer(SYS_READ, &request, sizeof request);
    if (request.data_bytes > MESSAGE_BYTES || request.reply_bytes > MESSAGE_BYTES) __builtin_trap();
    transfer(SYS_READ, data, request.data_bytes);
    Argument arguments[] = {
        {{&request.order, sizeof(Order)}}, {{data, request.data_bytes}}, {{reply, request.reply_bytes}}};
    int status = webgguf_skel_handle_invoke(opening[2].handle, OBEY, arguments);
    transfer(SYS_WRITE, &status, sizeof status);
    transfer(SYS_WRITE, reply, request.reply_bytes);
  }
}
