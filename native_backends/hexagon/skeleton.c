// The device's end of the transport: it opens a session, obeys orders, and owns the memory and the threads.
#include "device.h"

enum { ALLOCATE, START, WRITE, RUN, READ };
enum { DONE = 0, NO_MEMORY = 2, BAD_ORDER = 14 };  // FastRPC's own codes
enum { PRIORITY = 192 };                           // that of FastRPC's threads, and so of core 0
enum { SPINS = 64 };                               // few, so that waiting adds little to a core's count of instructions

static bool keep_spinning(uint32_t spins) { return spins < SPINS; }
static void sleep_while(atomic_uint *word, uint32_t value) { qurt_futex_wait(word, (int)value); }
static void wake_all(atomic_uint *word) { qurt_futex_wake(word, MAX_CORES); }

#include "team.h"

static void *zeroed(size_t bytes) {
  uint64_t *memory = memalign(LINE, bytes);
  if (memory) __builtin_memset(memory, 0, bytes);
  return memory;
}

static void serve(void *argument) {
  Helper *helper = argument;
  core_serve(&helper->device->team, helper->index);
  qurt_thread_exit(0);
}

static void release(Device *device) {
  if (device->helper_count) {
    core_halt(&device->team);
    core_run(&device->team, NULL, 0, 0, 0);  // wakes the helpers, to find the team halted
  }
  for (uint32_t i = 0; i < device->helper_count; i++) {
    int status;
    qurt_thread_join(device->helpers[i].thread, &status);
    free(device->helpers[i].stack);
  }
  free(device->memory);
  *device = (Device){0};
}

static int start(Device *device, uint32_t cores) {
  Memory *memory = device->memory;
  if (!cores || cores > MAX_CORES || device->team.threads) return BAD_ORDER;
  for (uint32_t i = 0; i < memory->buffer_count; i++) memory->buffers[i] += (uintptr_t)memory;
  for (Counters *core = memory->counters; core < memory->counters + cores; core++)
    if (core->lines) core->lines += (uintptr_t)memory;
  core_start(&device->team, interpret_hexagon, memory->buffers, cores);
  for (uint32_t index = 1; index < cores; index++, device->helper_count++) {
    Helper *helper = &device->helpers[index - 1];
    *helper = (Helper){device, index, .stack = memalign(LINE, STACK_BYTES)};
    ThreadSettings settings = {"webgguf", .priority = PRIORITY, .bus_priority = 255, .timetest_id = 0xfffe,
                               .stack_bytes = STACK_BYTES, .stack = helper->stack};
    if (!helper->stack || qurt_thread_create(&helper->thread, &settings, serve, helper)) {
      free(helper->stack);
      device->team.threads = index;  // so that those which did start can be halted
      release(device);
      return NO_MEMORY;
    }
  }
  return DONE;
}

static int obey(Device *device, Order order, Argument data, Argument reply) {
  if (order.kind == ALLOCATE) {
    release(device);
    if (!(device->memory = zeroed(order.size))) return NO_MEMORY;
    device->bytes = order.size;
    return DONE;
  }
  if (!device->memory) return BAD_ORDER;
  if (order.kind == START) return start(device, order.size);
  if (order.offset > device->bytes || order.size > device->bytes - order.offset) return BAD_ORDER;
  Team *team = &device->team;
  void *at = (uint8_t *)device->memory + order.offset;
  if (order.kind == WRITE && order.size == data.bytes) __builtin_memcpy(at, data.data, order.size);
  else if (order.kind == READ && order.size == reply.bytes) __builtin_memcpy(reply.data, at, order.size);
  else if (order.kind == RUN && team->threads) core_run(team, at, order.size / 4, order.rows, order.repeat);
  else return BAD_ORDER;
  return DONE;
}

int webgguf_skel_handle_invoke(uint64_t handle, uint32_t shape, Argument *arguments) {
  if (shape == OPEN) {  // the first two arguments spell the library's address
    arguments[2].handle = (uintptr_t)zeroed(sizeof(Device));
    return arguments[2].handle ? DONE : NO_MEMORY;
  }
  if (shape == CLOSE) {
    Device *device = (Device *)(uintptr_t)arguments[0].handle;
    release(device);
    free(device);
    return DONE;
  }
  if (shape != OBEY || arguments[0].bytes != sizeof(Order)) return BAD_ORDER;
  Order order;
  __builtin_memcpy(&order, arguments[0].data, sizeof order);
  return obey((Device *)(uintptr_t)handle, order, arguments[1], arguments[2]);
}

__attribute__((weak)) Executed executed(void) { return (Executed){0}; }  // emulator.c has one that counts
