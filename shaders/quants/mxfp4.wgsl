struct Raw_mxfp4 { quants: vec4u, exponents: u32, slice: u32 }

fn load_mxfp4(planes: vec4u, slice: u32) -> Raw_mxfp4 {
  return Raw_mxfp4(matrices[planes.y + slice], word_at(planes.x, slice / 4), slice);
}

fn decode_mxfp4(raw: Raw_mxfp4) -> Slice {
  let exponent = extractBits(raw.exponents, raw.slice % 4 * 8, 8);
  let scale = bitcast<f32>(select((exponent - 1) << 23, 0x200000u << exponent, exponent < 2));  // 2^(exponent - 128)
  return from_bytes(fp4_values(raw.quants, 0), fp4_values(raw.quants, 4), 128, vec2f(scale), vec2f());
}
