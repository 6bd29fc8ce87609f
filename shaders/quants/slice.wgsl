// Kernels see a matrix as slices of 32 weights, counted row by row. Each format has a `load`, which only fetches, and a
// `decode`, so that a kernel can put many loads in flight before it needs the first. `planes` locates the format's
// fields in `matrices`, in the order of gguf/formats.py.

var<storage, read> matrices: array<vec4u>;

// Weight 4q + i is `scale[q / 4] * quads[q][i] + minimum[q / 4]`. A quantised format also gives `quads` as signed
// `bytes`, and as signed `codes` that are larger by `zero` and take less work. A kernel reads one of the three, and the
// compiler drops the rest.
struct Slice {
  quads: array<vec4f, 8>, scale: vec2f, minimum: vec2f, bytes: array<vec4u, 2>, codes: array<vec4u, 2>, zero: f32,
}

fn word_at(plane: u32, i: u32) -> u32 { return matrices[plane + i / 4][i % 4]; }
fn pair_at(plane: u32, i: u32) -> vec2u { return vec2u(word_at(plane, 2 * i), word_at(plane, 2 * i + 1)); }

// Each byte is laid into the mantissa of a float, which is cheaper than converting an integer.
fn bytes_less(word: u32, zero: f32) -> vec4f {
  let fields = vec4u(word, word, word >> 16, word >> 16) & vec4u(0xff, 0xff00, 0xff, 0xff00);
  let powers = vec4f(8388608, 32768, 8388608, 32768);
  return bitcast<vec4f>(fields | bitcast<vec4u>(powers)) - (powers + zero);
}

// A slice from 32 unsigned bytes, of which `zero` stands for 0.
fn from_bytes(low: vec4u, high: vec4u, zero: f32, scale: vec2f, minimum: vec2f) -> Slice {
  let lift = (128 - u32(zero)) * 0x01010101;
  let signs = vec4u(0x80808080);
  let flips = select(vec4u(), signs, zero == 128);  // other formats' bytes are small enough to be read as signed
  return Slice(array(
    bytes_less(low.x, zero), bytes_less(low.y, zero), bytes_less(low.z, zero), bytes_less(low.w, zero),
    bytes_less(high.x, zero), bytes_less(high.y, zero), bytes_less(high.z, zero), bytes_less(high.w, zero),
  ), scale, minimum, array((low + lift) ^ signs, (high + lift) ^ signs), array(low ^ flips, high ^ flips), zero % 128);
}

fn from_signed(low: vec4u, high: vec4u, scale: vec2f) -> Slice {
  return from_bytes(low ^ vec4u(0x80808080), high ^ vec4u(0x80808080), 128, scale, vec2f());
}

// A word's first four fields of `width` bits, each with those after it still above it.
fn fields_of(word: u32, width: u32) -> vec4u { return vec4u(word) >> (vec4u(0, 1, 2, 3) * width); }
fn bytes_of(word: u32) -> vec4u { return fields_of(word, 8) & vec4u(0xff); }

// Times up to 7 bits, this sends bit i to bit 0 of byte i, and bit i + 4 to bit 4 of it.
const BITS_TO_BYTES = 0x00204081u;

// The same `count` bits of each byte.
fn bit_fields(words: vec4u, shift: u32, count: u32) -> vec4u {
  return (words >> vec4u(shift)) & vec4u(((1u << count) - 1) * 0x01010101);
}
fn nibbles(words: vec4u, shift: u32) -> vec4u { return bit_fields(words, shift, 4); }

// The two f16 in a word, and the one in half `which % 2`.
# if caps.keeps_subnormals
fn halves_of(word: u32) -> vec2f { return unpack2x16float(word); }
# else
// Real scales are often subnormal, which a GPU may flush to zero, so such a one is first lifted by the smallest normal
// number. That slows the decoding of an 8B model by 2%.
fn low_half(word: u32) -> f32 {
  let lift = select(0, (word & 0x8000) | 0x0400, (word & 0x7c00) == 0);
  let both = unpack2x16float((word & 0xffff) | (lift * 0x10001));
  return both.x - both.y;
}
fn halves_of(word: u32) -> vec2f { return vec2f(low_half(word), low_half(word >> 16)); }
# endif
fn half_of(word: u32, which: u32) -> f32 { return halves_of(word >> (which % 2 * 16)).x; }

// The dot product of a slice and 32 activations.
fn slice_dot(w: Slice, x: array<vec4f, 8>) -> f32 {
  var halves = vec2f();
  # for q in range(8)
  #   for i in "xyzw"
  halves[{{ q // 4 }}] = fma(w.quads[{{ q }}].{{ i }}, x[{{ q }}].{{ i }}, halves[{{ q // 4 }}]);
  #   endfor
  # endfor
  var sum = dot(halves, w.scale);
  if any(w.minimum != vec2f()) {  // a constant for most formats
    sum += dot(w.minimum.x * (x[0] + x[1] + x[2] + x[3]) + w.minimum.y * (x[4] + x[5] + x[6] + x[7]), vec4f(1));
  }
  return sum;
}

# for part, users in (("fifth_bits", ("q5_0", "q5_1")), ("k_scales", ("q4_k", "q5_k")), ("codebook", ("iq4_nl", "iq4_xs", "mxfp4", "nvfp4")))
#   if dtypes | select("in", users) | list
#     include "quants/shared/" ~ part ~ ".wgsl"
#   endif
# endfor
# if grids
#   include "quants/shared/grid.wgsl"
# endif
# for dtype in dtypes
#   include "quants/" ~ ("float" if dtype in ("f32", "f16", "bf16") else dtype) ~ ".wgsl"
# endfor
