// Copies a run of columns, as many times over as the result holds. A thread owns one element.

var<storage, read> x: array<f32>;
var<storage, read_write> y: array<f32>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x < {{ widths.y }} { y[id.z * {{ widths.y }} + id.x] = x[id.z * {{ widths.x }} + {{ start }} + id.x % {{ count }}]; }
}
