// Q4_K and Q5_K: a block's two f16 factors, and 12 bytes that hold a 6-bit scale and minimum for each of its 8 slices.
struct KScales { factors: u32, packed: vec3u }

fn load_k_scales(planes: vec4u, block: u32) -> KScales {
  let packed = vec3u(word_at(planes.y, block * 3), word_at(planes.y, block * 3 + 1), word_at(planes.y, block * 3 + 2));
  return KScales(word_at(planes.x, block), packed);
}

fn k_scale_and_minimum(raw: KScales, slice: u32) -> vec2f {
  let bytes = (raw.packed >> vec3u(slice % 4 * 8)) & vec3u(0xff);
  let late = vec2u(bytes.z & 15, bytes.z >> 4) | ((bytes.xy >> vec2u(6)) << vec2u(4));
  return vec2f(select(bytes.xy & vec2u(63), late, slice % 8 >= 4)) * halves_of(raw.factors) * vec2f(1, -1);
}
