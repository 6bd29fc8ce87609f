// Scores the complete blocks for a token. A thread owns a block, and keeps its key in registers for all the heads.

# set dtype = dtypes["keys"]
# set quads = widths["keys"] // 4
# include "step.wgsl"
# set caches = ["keys"]
# include "cache.wgsl"
var<storage, read> q: array<vec4f>;
var<storage, read> weights: array<f32>;
var<storage, read> batch: array<Row>;
var<storage, read_write> y: array<f32>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let row = batch[id.z];
  if id.x >= (row.position + 1) / {{ ratio }} { return; }
  let key = (row.cell / {{ context }} * {{ context // ratio }} + id.x) * {{ quads }};
  # for i in range(quads)
  let k{{ i }} = from_cache(keys_quad(key + {{ i }}));
  # endfor
  var score = 0.0;
  for (var head = id.z * {{ widths.weights }}; head < (id.z + 1) * {{ widths.weights }}; head++) {
    var products = vec4f();
    # for i in range(quads)
    products = fma(q[head * {{ quads }} + {{ i }}], k{{ i }}, products);
    # endfor
    score += weights[head] * max(0, dot(products, vec4f(1)));
  }
  y[id.z * {{ widths.y }} + id.x] = score;
}
