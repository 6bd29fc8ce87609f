// Counts that follow from an instruction, for the kernels and for the host that sizes their grids.
#pragma once

#include "instructions.h"

INLINE size_t elements_of(const View *view) {
  return (size_t)view->shape[0] * view->shape[1] * view->shape[2] * view->shape[3];
}

INLINE size_t pairs_of_bytes(const View *view) { return bytes_of(view->type, elements_of(view)) / 2; }

// Panels are numbered through the parts' results in turn.
INLINE uint32_t panels_of(const Part *part) {
  return present(&part->y) ? groups_of(SUB_GROUP, part->weight.shape[2]) : 0;
}

INLINE uint32_t inputs_per_row(const Project *op) { return width_of(&op->x) / width_of(&op->parts[0].weight); }
INLINE uint32_t products_per_row(const Project *op) { return width_of(&op->parts[0].y) / op->parts[0].weight.shape[2]; }
