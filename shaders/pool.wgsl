// The mean of a text's rows. A thread owns one element of it.

var<storage, read> x: array<f32>;
var<storage, read> bounds: array<vec2u>;
var<storage, read_write> y: array<f32>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{ widths.y }} { return; }
  let rows = bounds[id.z];
  var sum = 0.0;
  for (var row = rows.x; row < rows.y; row++) { sum += x[row * {{ widths.y }} + id.x]; }
  y[id.z * {{ widths.y }} + id.x] = sum / f32(rows.y - rows.x);
}
