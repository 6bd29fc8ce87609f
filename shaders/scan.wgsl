// The frame of a kernel that carries state from row to row. A thread owns one element of the result. For consecutive
// rows, the grid's depth only says how many are live, and its first layer walks through them all.

# include "step.wgsl"
# include "functions.wgsl"
# include "weights.wgsl"
var<storage, read> batch: array<Row>;
var<storage, read_write> ring: array<f32>;
var<storage, read_write> y: array<f32>;
{% block inputs %}{% endblock %}

const WIDTH = {{ widths.y }}u;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
  if id.x >= WIDTH{{ " || id.z > 0" if consecutive }} { return; }
  let end = {{ "groups.z" if consecutive else "id.z + 1" }};
{% block walk %}{% endblock %}
}
