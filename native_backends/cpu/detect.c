// Asks the processor which interpreters it can run.
#include "cpu.h"
#include "system.h"

Interpreter interpret_portable, interpret_avx2, interpret_avxvnni, interpret_avx512, interpret_neon;

static bool same(const char *a, const char *b) { return *a == *b && (!*a || same(a + 1, b + 1)); }

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

// Not `__builtin_cpu_supports`, which is wrong about VNNI in zig's runtime.
static Interpreter *vector_interpreter(const char *name) {
  enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };
  uint32_t a, b, c, d, saved;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return NULL;
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!has_all(saved, SAVES_YMM) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return NULL;
  if (same(name, "avx2")) return interpret_avx2;
  if (same(name, "avxvnni"))
    return a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI) ? interpret_avxvnni : NULL;
  bool vnni = has_all(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) && (c & bit_AVX512VNNI);
  return same(name, "avx512") && vnni && has_all(saved, SAVES_ZMM) ? interpret_avx512 : NULL;
}

#elif defined(__aarch64__)
#if defined(__APPLE__)
static bool has_dot_product(void) { return true; }  // every Mac with an Arm processor
#elif defined(_WIN32)
static bool has_dot_product(void) { return IsProcessorFeaturePresent(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE); }
#else
#include <sys/auxv.h>
static bool has_dot_product(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#endif

static Interpreter *vector_interpreter(const char *name) {
  return same(name, "neon") && has_dot_product() ? interpret_neon : NULL;
}

#else
static Interpreter *vector_interpreter(__attribute__((unused)) const char *name) { return NULL; }
#endif

Interpreter *core_interpreter(const char *instruction_set) {
  return same(instruction_set, "portable") ? interpret_portable : vector_interpreter(instruction_set);
}
