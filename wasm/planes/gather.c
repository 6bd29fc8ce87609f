// The module of web/executor/scatter.ts. It uses no extension of WebAssembly, since WebGPU must work without the core.
#include "planes.h"

void gather_plane(uint8_t *to, const uint8_t *from, size_t blocks, size_t stride, size_t size) {
  gather_field(to, from, blocks, stride, size);
}
