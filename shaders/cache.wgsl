// How a KV cache of `dtype` holds four elements. `to_cache` saturates, so a huge activation makes no infinity.

# if dtype == "f32"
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
