#include "portable.h"

#define INTERPRETER interpret_portable
#include "interpreter.h"
