// The shares with which hc_post mixes a token's streams. A workgroup owns a token.

# set result = "y"
# include "functions.wgsl"
# include "weights.wgsl"
var<storage, read> m: array<vec4f>;
var<storage, read_write> y: array<vec4f>;
# include "sinkhorn.wgsl"

@compute @workgroup_size({{ 4 if caps.subgroup_min else 1 }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  combine_streams(group.z, thread);
}
