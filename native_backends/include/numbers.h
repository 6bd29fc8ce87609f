// Conversions between the float types, and the few functions that a C library would have given.
#pragma once

#include "instructions.h"
#include "vector.h"

#define INFINITE __builtin_inff()
#define ROUNDER 0x1.8p23f  // adding this leaves the nearest integer in the low bits

INLINE uint32_t bits_of(float value) { return (union { float value; uint32_t bits; }){.value = value}.bits; }
INLINE float float_of(uint32_t bits) { return (union { float value; uint32_t bits; }){.bits = bits}.value; }

// These round ties to even, and have no branch, so that loops over them vectorise.
INLINE uint16_t to_f16(float value, bool saturate) {
  uint32_t magnitude = bits_of(value) & 0x7fffffff;
  uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  uint32_t subnormal = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
  uint32_t half = magnitude < 113u << 23 ? subnormal : least(normal, 0x7c00 - saturate);
  return (uint16_t)((magnitude > 0x7f800000 ? 0x7e00 : half) | (bits_of(value) >> 16 & 0x8000));
}

INLINE uint16_t to_bf16(float value) {
  uint32_t bits = bits_of(value);
  return (uint16_t)(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

INLINE Floats load_as(uint32_t type, const void *from) {
  return type == F32 ? load(from) : type == F16 ? load_halves(from) : (Floats)(load_shorts(from) << 16);
}

// Like `load_as`, but reads at most `count` elements. The other lanes are 0.
INLINE Floats load_some(uint32_t type, const void *from, uint32_t count) {
  if (count >= LANES) return load_as(type, from);
  _Alignas(float) uint8_t padded[sizeof(Floats)] = {0};
  __builtin_memcpy(padded, from, count * size_of(type));
  return load_as(type, padded);
}

INLINE void store_some(float *to, Floats values, uint32_t count) {
  if (count >= LANES) store(to, values);
  else for (uint32_t i = 0; i < count; i++) to[i] = values[i];
}

INLINE Floats load_at(uint32_t type, const void *array, uint32_t first, uint32_t length) {
  return load_some(type, (const uint8_t *)array + first * size_of(type), length - first);
}

INLINE float number_at(const Worker *worker, const View *view, size_t index) {
  return load_some(view->type, element(worker, view, index), 1)[0];
}

static void store_as(uint32_t type, void *restrict to, const float *restrict from, uint32_t count, bool saturate) {
  uint16_t *halves = to;
  if (type == F32) __builtin_memcpy(to, from, count * sizeof *from);
  if (type == BF16) for (uint32_t i = 0; i < count; i++) halves[i] = to_bf16(from[i]);
  if (type == F16) for (uint32_t i = 0; i < count; i++) halves[i] = to_f16(from[i], saturate);
}

// For `x` up to 80. Below e^-64 it gives 0, which keeps slow subnormals out of later products.
INLINE Floats exponential(Floats x) {
  Floats shifted = multiply_add(x, splat(1.44269504f), splat(ROUNDER)), twos = shifted - ROUNDER;
  Floats rest = multiply_add(twos, splat(2.12194440e-4f), multiply_add(twos, splat(-0.693359375f), x));
  Floats sum = splat(1.0f / 5040);
  const float terms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
  UNROLLED for (int i = 0; i < 7; i++) sum = multiply_add(sum, rest, splat(terms[i]));
  return choose(x < -64.0f, splat(0), sum * (Floats)(((Words)shifted + 127) << 23));
}

// Unlike `larger`, this keeps a NaN on every target.
INLINE Floats at_most(Floats x, float limit) { return choose(x > limit, splat(limit), x); }
INLINE Floats sigmoid(Floats x) { return 1.0f / (1.0f + exponential(at_most(-x, 80))); }

// The normal distribution, to within 1e-7: formula 26.2.17 of Abramowitz and Stegun.
INLINE Floats normal_cdf(Floats x) {
  Floats t = 1.0f / multiply_add((Floats)((Words)x & 0x7fffffff), splat(0.2316419f), splat(1));
  Floats series = splat(1.330274429f);
  const float terms[] = {-1.821255978f, 1.781477937f, -0.356563782f, 0.31938153f};
  UNROLLED for (int i = 0; i < 4; i++) series = multiply_add(series, t, splat(terms[i]));
  Floats tail = 0.3989422804f * exponential(-0.5f * x * x) * series * t;
  return choose(x < 0.0f, tail, 1.0f - tail);
}

INLINE Floats combine(uint32_t function, float limit, Floats a, Floats b) {
  if (limit > 0) a = at_most(a, limit), b = -at_most(-at_most(b, limit), limit);
  switch (function) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case DIV: return a / b;
    case MIN: return choose(a > b, b, a);
    case MAX: return choose(a < b, b, a);
    case CAP: return b * (2.0f * sigmoid(2.0f * a / b) - 1.0f);
    case EXP_MUL: return exponential(at_most(a, 80)) * b;
    case SILU_MUL: return a * sigmoid(a) * b;
    case GELU_MUL: return a * sigmoid(1.5957691216f * (a + 0.044715f * a * a * a)) * b;
    case GELU_ERF_MUL: return a * normal_cdf(a) * b;
    case SWIGLU_OAI: return a * sigmoid(1.702f * a) * (b + 1.0f);
    default: return sigmoid(a) * b;
  }
}

// Integers in the order of the floats, with every NaN on top.
INLINE uint32_t rank_of(float value) {
  uint32_t bits = bits_of(value);
  return bits > 0x80000000 && bits <= 0xff800000 ? ~bits : bits | 0x80000000;
}

// For a positive, normal `x`: it is 2^twos * m with m near 1, and log m = 2 atanh((m - 1) / (m + 1)).
INLINE double logarithm(double x) {
  union { double value; int64_t bits; } m = {x};
  int64_t twos = (m.bits - 0x3fe6a09e667f3bcd) >> 52;
  m.bits -= twos * ((int64_t)1 << 52);
  double ratio = (m.value - 1) / (m.value + 1), sum = 0;
  UNROLLED for (int odd = 13; odd > 0; odd -= 2) sum = sum * ratio * ratio + 1.0 / odd;
  return 2 * ratio * sum + (double)twos * 0.6931471805599453;
}

INLINE float softplus(float x) {
  float small = exponential(splat(x > 0 ? -x : x))[0];
  return (x < 0 ? 0 : x) + (small < 0x1p-24f ? small : (float)logarithm(1.0 + small));
}

// The sine of a number of whole turns. They are reduced as doubles, so that late positions lose nothing.
INLINE float sine_of_turns(double turns) {
  float part = (float)(turns - ((turns + 0x1.8p52) - 0x1.8p52));
  float angle = 6.28318531f * (part > 0.25f ? 0.5f - part : part < -0.25f ? -0.5f - part : part), sum = 1;
  UNROLLED for (int n = 12; n > 0; n -= 2) sum = 1 - sum * angle * angle * (1.0f / (float)(n * (n + 1)));
  return angle * sum;
}
