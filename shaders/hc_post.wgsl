// A token's new streams. A thread owns one element of all four, so it reads each input once.

var<storage, read> branch: array<f32>;
var<storage, read> x: array<f32>;
var<storage, read> shares: array<vec4f>;
var<storage, read_write> y: array<f32>;

const WIDTH = {{ widths.branch }}u;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= WIDTH { return; }
  let first = id.z * 4 * WIDTH + id.x;
  var streams = shares[id.z * 5] * branch[id.z * WIDTH + id.x];
  # for source in range(4)
  streams += shares[id.z * 5 + {{ 1 + source }}] * x[first + {{ source }} * WIDTH];
  # endfor
  # for stream in range(4)
  y[first + {{ stream }} * WIDTH] = streams[{{ stream }}];
  # endfor
}
