// `read_at` reads from any place in a file that threads share. It gives the count of bytes, or at most 0.
#pragma once

#include "core.h"

#ifdef _WIN32  // declared here for the reason that system.h gives
typedef struct { uintptr_t internal[2]; uint64_t offset; void *event; } Overlapped;
__declspec(dllimport) int ReadFile(void *file, void *to, uint32_t size, uint32_t *count, Overlapped *place);

INLINE int64_t read_at(uint64_t handle, void *to, uint64_t offset, size_t size) {
  Overlapped place = {.offset = offset};
  uint32_t count;
  return ReadFile((void *)handle, to, (uint32_t)size, &count, &place) ? count : 0;
}

#else
#include <unistd.h>

INLINE int64_t read_at(uint64_t descriptor, void *to, uint64_t offset, size_t size) {
  return pread((int)descriptor, to, size, (off_t)offset);
}
#endif
