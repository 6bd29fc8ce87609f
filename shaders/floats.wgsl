// Macros that read unquantised weights.

// Four 16-bit elements in a vec2u, as a vec4f. Neither form needs a device feature.
# macro widen(dtype, words)
#   if dtype == "f16"
vec4f(unpack2x16float({{ words }}.x), unpack2x16float({{ words }}.y))
# else
bitcast<vec4f>(({{ words }}.xxyy << vec4u(16, 0, 16, 0)) & vec4u(0xffff0000))
# endif
# endmacro

// Element `index` of a weight, from the word that holds it.
# macro element_of(dtype, word, index)
#   if dtype == "f32"
bitcast<f32>({{ word }})
#   elif dtype == "f16"
unpack2x16float({{ word }} >> ({{ index }} % 2 * 16)).x
#   else
bitcast<f32>(({{ word }} >> ({{ index }} % 2 * 16)) << 16)
#   endif
# endmacro

// Defines NAME_quad(i) and NAME_at(i) for a weight that lives in the binding `vectors`.
# macro vector(name, stored)
fn {{ name }}_quad(quad: u32) -> vec4f {
#   if stored.dtype == "f32"
  return bitcast<vec4f>(vectors[{{ stored.planes[0] }} + quad]);
#   else
  let both = vectors[{{ stored.planes[0] }} + quad / 2];
  let words = select(both.xy, both.zw, quad % 2 == 1);
  return {{ widen(stored.dtype, "words") }};
#   endif
}
fn {{ name }}_at(i: u32) -> f32 {
  let word = i{{ " / 2" if stored.dtype != "f32" }};
  return {{ element_of(stored.dtype, "vectors[%d + word / 4][word %% 4]" % stored.planes[0], "i") }};
}
# endmacro
