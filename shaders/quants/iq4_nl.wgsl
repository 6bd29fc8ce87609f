struct Raw_iq4_nl { quants: vec4u, scales: u32, slice: u32 }

fn load_iq4_nl(planes: vec4u, slice: u32) -> Raw_iq4_nl {
  return Raw_iq4_nl(matrices[planes.y + slice], word_at(planes.x, slice / 2), slice);
}

fn decode_iq4_nl(raw: Raw_iq4_nl) -> Slice {
  let scale = half_of(raw.scales, raw.slice);
  return from_bytes(iq4_values(raw.quants, 0), iq4_values(raw.quants, 4), 128, vec2f(scale), vec2f());
}
