// Rope, and when `cache` is given also the per-head norms and the set_rows that write K and V to the cache.
// A workgroup owns one head of one token: first come the query heads, then the key heads, then the value heads.
// A thread owns four elements.

# include "step.wgsl"
var<storage, read> x: array<vec4f>;
var<storage, read> batch: array<Row>;
var<storage, read> vectors: array<vec4u>;
var<storage, read_write> y: array<vec4f>;
# if cache
#   set dtype = cache.dtype
#   include "cache.wgsl"
var<storage, read> k: array<vec4f>;
var<storage, read> v: array<vec4f>;
var<storage, read_write> keys: array<CacheQuad>;
var<storage, read_write> values: array<CacheQuad>;
# endif

const QUADS = {{ head_dim // 4 }}u;
# set slots = 1
# include "rotate.wgsl"

@compute @workgroup_size(QUADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) quad: u32) {
  let row = batch[group.z];
  if group.x < {{ heads }} {
    let at = group.z * {{ width // 4 }} + ({{ first_head }} + group.x) * QUADS + quad;
    y[at] = rotate(x[at], {{ "x_norm_quad(quad), true" if x_norm else "vec4f(1), false" }}, 0, quad, row.position);
    return;
  }
  # if cache
  let head = (group.x - {{ heads }}) % {{ cache.heads }};
  let at = (group.z * {{ cache.all }} + {{ cache.first }} + head) * QUADS + quad;
  let cell = (head * {{ cache.cells }} + row.cell) * QUADS + quad;
  if group.x < {{ heads + cache.heads }} {
    keys[cell] = to_cache(rotate(k[at], {{ "k_norm_quad(quad), true" if k_norm else "vec4f(1), false" }}, 0, quad, row.position));
  } else {
    values[cell] = to_cache(v[at]);
  }
  # endif
}
