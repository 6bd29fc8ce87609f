// The back end's matvec, its rivals on Q8_0 as a file stores it, and kernels that only read. Each has the
// same prefetching, unrolling and f32 activations.
#include "kernels/project.h"

struct Block {
  sycl::half scale;
  int8_t quants[SLICE];
};

INLINE const Block *stored_row(const Worker *worker, const Project *op, size_t row) {
  return (Block *)worker->team->buffers[op->parts[0].weight.buffer] + row * (width_of(&op->x) / SLICE);
}

// The back end's shape: a work-item owns a row.
KERNEL(stored_by_row, Project) {
  const Block *row = stored_row(worker, op, grid_column());
  const float *x = staged(worker, op, 0);
  float total = 0;
  for (size_t at = 0; at < width_of(&op->x) / SLICE; at++) {
    prefetch(stored_row(worker, op, (worker->index + 1) * PANEL) + at * PANEL, PANEL * sizeof(Block));
    float products[4] = {};
    UNROLLED for (uint32_t quad = 0; quad < QUADS; quad++) {
      int32_t word;
      __builtin_memcpy(&word, row[at].quants + 4 * quad, 4);
      UNROLLED for (uint32_t i = 0; i < 4; i++)
        products[i] += (float)(int8_t)(word >> 8 * i) * x[at * SLICE + 4 * quad + i];
    }
    total += row[at].scale * ((products[0] + products[1]) + (products[2] + products[3]));
  }
  line(worker, op->parts[0].y)[grid_column()] = total;
}

// A sub-group owns `ROWS` rows, with its work-items along a block.
template <size_t ROWS> INLINE void along_blocks(const Worker *worker, const Project *op) {
  size_t blocks = width_of(&op->x) / SLICE, first = worker->index * ROWS;
  const Block *rows = stored_row(worker, op, first);
  const float *x = staged(worker, op, 0);
  float totals[ROWS] = {};
  for (size_t run = 0; run < blocks; run += PANEL / ROWS) {  // as many bytes for each prefetch as the back end has
    prefetch(rows + (ROWS > 1) * ROWS * blocks + run * ROWS, PANEL * sizeof(Block));
    UNROLLED for (size_t step = 0; step < PANEL / ROWS; step++) {
      const float *low = x + (run + step) * SLICE, *high = low + HALF;
      UNROLLED for (size_t row = 0; row < ROWS; row++) {
        const Block &block = rows[row * blocks + run + step];
        const int8_t *quants = block.quants + lane();
        totals[row] += (float)block.scale * (quants[0] * low[lane()] + quants[HALF] * high[lane()]);
      }
    }
  }
  UNROLLED for (size_t row = 0; row < ROWS; row++) {
    float total = sum_over(sub_group(), totals[row]);
    if (lane() == 0) line(worker, op->parts[0].y)[first + row] = total;
  }
}

KERNEL(stored_along_1, Project) { along_blocks<1>(worker, op); }
KERNEL(stored_along_4, Project) { along_blocks<4>(worker, op); }

// A sub-group adds up the words of one panel, as `STREAMS` runs at once.
template <size_t STREAMS> INLINE void read_panel(const Worker *worker, const Project *op) {
  size_t run = width_of(&op->x) / SLICE * sizeof(Block) * PANEL / 4 / STREAMS;
  const uint32_t *words = (uint32_t *)stored_row(worker, op, worker->index * PANEL);
  uint32_t total = 0;
  for (size_t at = 0; at < run; at += 8 * SUB_GROUP) {
    if (STREAMS == 1) prefetch(words + at, 8 * SUB_GROUP * sizeof *words);
    UNROLLED for (size_t i = 0; i < 8 * STREAMS; i++)
      total += (words + i % STREAMS * run + at + i / STREAMS * SUB_GROUP)[lane()];
  }
  line<uint32_t>(worker, op->parts[0].y)[grid_column()] = total;
}

KERNEL(read_1, Project) { read_panel<1>(worker, op); }
KERNEL(read_4, Project) { read_panel<4>(worker, op); }
