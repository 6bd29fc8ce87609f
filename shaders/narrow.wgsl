// Conversions between f32 and the 16-bit types, on bits. WGSL lets its own conversions round either way, flush
// subnormals and do anything on overflow; these round to nearest even and keep infinities and NaN on every adapter.

fn shift_to_nearest_even(bits: u32, shift: u32) -> u32 {
  return (bits + (1u << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

fn narrow_f16(bits: u32) -> u32 {
  let sign = (bits >> 16) & 0x8000;
  let size = bits & 0x7fffffff;
  if size > 0x7f800000 { return sign | 0x7e00; }
  if size >= 0x38800000 { return sign | min(shift_to_nearest_even(size - 0x38000000, 13), 0x7c00); }
  return sign | shift_to_nearest_even((size & 0x7fffff) | 0x800000, min(126 - (size >> 23), 25));
}

fn widen_f16(bits: u32) -> u32 {
  let sign = (bits & 0x8000) << 16;
  let size = bits & 0x7fff;
  if size >= 0x7c00 { return sign | 0x7f800000 | (size << 13); }
  if size >= 0x400 { return sign | ((size << 13) + 0x38000000); }
  return sign | bitcast<u32>(f32(size) * 0x1p-24f);
}

fn narrow_bf16(bits: u32) -> u32 {
  return select(shift_to_nearest_even(bits, 16), (bits >> 16) | 0x40, (bits & 0x7fffffff) > 0x7f800000);
}

fn widen_bf16(bits: u32) -> u32 { return bits << 16; }
fn narrow_f32(bits: u32) -> u32 { return bits; }
fn widen_f32(bits: u32) -> u32 { return bits; }
