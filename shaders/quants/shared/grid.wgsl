// IQ1, IQ2 and IQ3: quants name points of a grid, and a slice is four groups of 8 weights. The grids lie at the start of
// `matrices`, so they take no binding. A `const` array would be copied into each thread's memory on some GPUs.

# for name, grid in grids.items()
#   set point = "vec2u" if grid.words == 2 else "u32"
fn stored_{{ name }}(i: u32) -> {{ point }} { return {{ "pair_at" if grid.words == 2 else "word_at" }}({{ grid.plane }}, i); }
#   if shares_grids
var<workgroup> shared_{{ name }}: array<{{ point }}, {{ grid.points }}>;
#   endif
fn point_{{ name }}(i: u32) -> {{ point }} { return {{ ("shared_%s[i]" if shares_grids else "stored_%s(i)") % name }}; }
#   if grid.words == 2
fn points_{{ name }}(i: vec2u) -> vec4u { return vec4u(point_{{ name }}(i.x), point_{{ name }}(i.y)); }
#   else
fn points_{{ name }}(i: vec4u) -> vec4u { return vec4u({% for c in "xyzw" %}point_{{ name }}(i.{{ c }}), {% endfor %}); }
#   endif
# endfor

// A word for each group, with the signs of its first four weights in bit 0 of the bytes, and of the rest in bit 4.
fn spread_signs(sevens: vec4u, eighths: vec4u) -> vec4u { return sevens * BITS_TO_BYTES + (eighths << vec4u(28)); }
fn eight_signs(word: u32) -> vec4u { return spread_signs(fields_of(word, 8) & vec4u(127), fields_of(word >> 7, 8)); }
// The eighth is not stored: it makes their count even.
fn even_signs(sevens: vec4u) -> vec4u { return spread_signs(sevens, countOneBits(sevens)); }

// Two groups' words of nibbles, as bytes in the weights' order.
fn two_groups(groups: vec2u, mask: u32) -> vec4u { return (groups.xxyy >> vec4u(0, 4, 0, 4)) & vec4u(mask * 0x01010101); }

// No magnitude is 0, so adding 1 to a complement never carries into the next byte.
fn negated(magnitudes: vec4u, ones: vec4u) -> vec4u { return (magnitudes ^ (ones * 0xff)) + ones; }

fn from_magnitudes(low: vec4u, high: vec4u, signs: vec4u, scale: vec2f) -> Slice {
  return from_signed(negated(low, two_groups(signs.xy, 1)), negated(high, two_groups(signs.zw, 1)), scale);
}

// The odd numbers that subscales stand for.
fn odd(subscales: vec2u) -> vec2f { return vec2f(2 * subscales + 1); }

// IQ1's levels stand for -1, 0 and 1, and each group is moved an eighth up or `down`. The bytes count in eighths.
fn from_levels(levels: vec4u, down: vec4u, scale: vec2f) -> Slice {
  let lift = (1 - down) * 0x02020202;
  return from_bytes(two_groups(levels.xy, 3) * 8 + lift.xxyy, two_groups(levels.zw, 3) * 8 + lift.zzww, 9, scale / 8, vec2f());
}
