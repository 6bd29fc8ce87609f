// How a KV cache of `dtype` holds four elements. `to_cache` saturates, so a huge activation makes no infinity.

# if dtype == "q8_0"
alias CacheQuad = vec2u;  // four bytes, and their block's scale
fn from_cache(quad: CacheQuad) -> vec4f {
  return vec4f(bitcast<vec4i>(quad.xxxx << vec4u(24, 16, 8, 0)) >> vec4u(24)) * unpack2x16float(quad.y).x;
}
# elif dtype == "f32"
alias CacheQuad = vec4f;
fn from_cache(quad: CacheQuad) -> vec4f { return quad; }
fn to_cache(quad: vec4f) -> CacheQuad { return quad; }
# elif caps.f16
alias CacheQuad = vec4<f16>;
fn from_cache(quad: CacheQuad) -> vec4f { return vec4f(quad); }
fn to_cache(quad: vec4f) -> CacheQuad { return CacheQuad(clamp(quad, vec4f(-65504), vec4f(65504))); }
# else
alias CacheQuad = vec2u;
fn from_cache(quad: CacheQuad) -> vec4f { return vec4f(unpack2x16float(quad.x), unpack2x16float(quad.y)); }
fn to_cache(quad: vec4f) -> CacheQuad {
  let finite = clamp(quad, vec4f(-65504), vec4f(65504));
  return vec2u(pack2x16float(finite.xy), pack2x16float(finite.zw));
}
# endif

// Declares each of `caches`, with NAME_quad(i) to fetch from it.
# for name in caches | default(())
#   if dtype == "q8_0"
var<storage, read> {{ name }}: array<u32>;
fn {{ name }}_quad(quad: u32) -> CacheQuad {
  let block = quad / 8 * 17;  // in half-words
  let at = block + 1 + quad % 8 * 2;
  let bytes = select({{ name }}[at / 2], ({{ name }}[at / 2] >> 16) | ({{ name }}[(at + 1) / 2] << 16), at % 2 == 1);
  return vec2u(bytes, {{ name }}[block / 2] >> (block % 2 * 16));
}
#   else
var<storage, {{ "read_write" if turns is defined else "read" }}> {{ name }}: array<CacheQuad>;
fn {{ name }}_quad(quad: u32) -> CacheQuad { return {{ name }}[quad]; }
#   endif
# endfor
