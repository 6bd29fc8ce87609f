// What the native library adds to core.h.
#pragma once

#include "core.h"

// The interpreter for "avx512", "avxvnni", "avx2", "neon" or "portable"; null if this processor cannot run it.
Interpreter *core_interpreter(const char *instruction_set);
