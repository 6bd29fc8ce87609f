// A block is 2 slices. Each half slice is 8 bytes, low nibbles first, with an unsigned E4M3 scale whose NaN stands for 0.
struct Raw_nvfp4 { quants: vec4u, scales: u32, slice: u32 }

fn load_nvfp4(planes: vec4u, slice: u32) -> Raw_nvfp4 {
  return Raw_nvfp4(matrices[planes.y + slice], word_at(planes.x, slice / 2), slice);
}

fn decode_nvfp4(raw: Raw_nvfp4) -> Slice {
  let fp8 = bytes_of(raw.scales >> (raw.slice % 2 * 16)).xy;
  let size = fp8 & vec2u(127);
  let halved = select(bitcast<vec2f>((size << vec2u(20)) + (119u << 23)), vec2f(size) / 1024, size < vec2u(8));
  let low = fp4_values(raw.quants, 0);
  let high = fp4_values(raw.quants, 4);
  let scale = select(halved, vec2f(), fp8 == vec2u(127));
  return from_bytes(vec4u(low.xy, high.xy), vec4u(low.zw, high.zw), 128, scale, vec2f());
}
