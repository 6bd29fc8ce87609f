// Reads weights from a file into planes, for webgguf/backends/reader.py.
#define _POSIX_C_SOURCE 200809L  // for pread
#include "core.h"
#include "files.h"
#include "planes.h"

// As `Plane` and `Upload` in webgguf/program.py, with an address in place of the buffer and the offset.
typedef struct { uint64_t start, size, address; } Plane;
typedef struct { uint64_t file, offset, blocks, block_bytes, plane_count; Plane planes[]; } Upload;

static bool read_fully(uint64_t file, uint8_t *to, uint64_t offset, size_t size) {
  while (size) {
    int64_t count = read_at(file, to, offset, size);
    if (count <= 0) return false;
    to += count, offset += count, size -= count;
  }
  return true;
}

static bool read_upload(const Upload *upload, uint8_t *window, size_t window_bytes) {
  size_t stride = upload->block_bytes, most = window_bytes / stride;
  if (upload->plane_count == 1 && upload->planes->size == stride)
    return read_fully(upload->file, (uint8_t *)upload->planes->address, upload->offset, upload->blocks * stride);
  for (size_t first = 0; first < upload->blocks; first += most) {
    size_t blocks = upload->blocks - first < most ? upload->blocks - first : most;
    if (!read_fully(upload->file, window, upload->offset + first * stride, blocks * stride)) return false;
    for (const Plane *plane = upload->planes; plane < upload->planes + upload->plane_count; plane++)
      gather_field((uint8_t *)plane->address + first * plane->size, window + plane->start, blocks, stride, plane->size);
  }
  return true;
}

// `upload` is the first of `count`, end to end. False if a read failed or met the file's end.
bool read_uploads(const Upload *upload, uint32_t count, uint8_t *window, size_t window_bytes) {
  for (; count--; upload = (const Upload *)(upload->planes + upload->plane_count))
    if (!read_upload(upload, window, window_bytes)) return false;
  return true;
}
