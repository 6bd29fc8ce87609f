// The buffer that fill and set_rows write, and `put`, which stores an f32's bits in it as one element of `dtype`.

# include "narrow.wgsl"

# if dtype == "f32"
var<storage, read_write> destination: array<u32>;
fn put(at: u32, bits: u32) { destination[at] = bits; }

# elif dtype == "f16" and caps.f16
var<storage, read_write> destination: array<f16>;
fn put(at: u32, bits: u32) { destination[at] = f16(bitcast<f32>(bits)); }

# else
// Two elements share a word, and may belong to different rows, so each changes its own half atomically.
var<storage, read_write> destination: array<atomic<u32>>;
fn put(at: u32, bits: u32) {
  let shift = at % 2 * 16;
  atomicAnd(&destination[at / 2], ~(0xffffu << shift));
  atomicOr(&destination[at / 2], narrow_{{ dtype }}(bits) << shift);
}
# endif
