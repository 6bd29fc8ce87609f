// Activations as 16-bit integers, with a scale for each slice. An integer is a high and a low signed byte, so two packed
// dot products take four weights, and round 256 times less than one would. Four neighbouring threads round a slice.

const LARGEST_WHOLE = 127 * 256 + 127;

// A quarter of a slice. Its `bytes` are the high ones of each quad, and then the low ones.
struct Rounded { bytes: vec4u, scale: f32 }

// Adding 1.5 * 2^23 rounds a float, and leaves it in its last bits.
fn byte_planes(quad: vec4f, inverse: f32) -> vec2u {
  let bits = bitcast<vec4u>(fma(quad, vec4f(inverse), vec4f(0xc00000 + 128)));
  let pairs = (bits.xy & vec2u(0xffff)) | (bits.zw << vec2u(16));
  let high = ((pairs.x >> 8) & 0x00ff00ff) | (pairs.y & 0xff00ff00);
  let low = (pairs.x & 0x00ff00ff) | ((pairs.y << 8) & 0xff00ff00);
  return vec2u(high, low ^ 0x80808080);
}

fn rounded(a: vec4f, b: vec4f) -> Rounded {
  let sizes = max(bitcast<vec4u>(a) << vec4u(1), bitcast<vec4u>(b) << vec4u(1));  // as bits, so that a NaN is largest
  var top = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
  top = max(top, subgroupShuffleXor(top, 1u));
  top = max(top, subgroupShuffleXor(top, 2u));
  let largest = bitcast<f32>(top >> 1);
  let inverse = LARGEST_WHOLE / max(largest, 1e-30);
  return Rounded(vec4u(byte_planes(a, inverse), byte_planes(b, inverse)).xzyw, largest / LARGEST_WHOLE);
}
