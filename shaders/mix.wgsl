// The weighted sum of a token's experts. A thread owns one element.

var<storage, read> x: array<f32>;
var<storage, read> weights: array<f32>;
# if widths.residual is defined
var<storage, read> residual: array<f32>;
# endif
var<storage, read_write> y: array<f32>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{ widths.y }} { return; }
  let at = id.z * {{ widths.y }} + id.x;
  var sum = {{ "residual[at]" if widths.residual is defined else "0.0" }};
  # for i in range(widths.weights)
  sum += weights[id.z * {{ widths.weights }} + {{ i }}] * x[id.z * {{ widths.x }} + {{ i * widths.y }} + id.x];
  # endfor
  y[at] = sum;
}
