// Copies a whole buffer. Threads stride over it, 16 bytes at a time.

var<storage, read> source: array<vec4u>;
var<storage, read_write> destination: array<vec4u>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
  for (var at = id.x; at < arrayLength(&source); at += groups.x * {{ threads }}) { destination[at] = source[at]; }
}
