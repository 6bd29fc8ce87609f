// Every op, compiled for one target. Include this after its vector layer, with `INTERPRETER` naming the result.
#pragma once

#include "ops/attention.h"
#include "ops/blocks.h"
#include "ops/encoder.h"
#include "ops/experts.h"
#include "ops/hyper.h"
#include "ops/project.h"
#include "ops/recurrent.h"
#include "ops/rope.h"
#include "ops/rows.h"
#include "ops/sample.h"
#include "ops/steer.h"
#include "ops/weights.h"

void INTERPRETER(const Worker *worker, const uint32_t *instruction) {
  switch (instruction[0]) {
#define X(name, Struct) case OP_##name: name(worker, (const Struct *)(instruction + 2)); break;
    OPS(X)
#undef X
    default: __builtin_trap();
  }
}
