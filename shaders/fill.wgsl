// Sets elements `start` to `end` to one value. Threads stride over them, a whole word at a time where they can.

# include "destination.wgsl"

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
  let bits = {{ bits }}u | id.y;  // id.y is 0; it hides the value from the compiler, which refuses a constant infinity
  let stride = groups.x * {{ threads }};
  # if dtype == "f32" or (dtype == "f16" and caps.f16)
  for (var at = {{ start }} + id.x; at < {{ end }}; at += stride) { put(at, bits); }
  # else
  let both = narrow_{{ dtype }}(bits) * 0x10001;
  for (var at = {{ (start + 1) // 2 }} + id.x; at < {{ end // 2 }}; at += stride) { atomicStore(&destination[at], both); }
  if id.x == 0 {
    {{ "put(%d, bits);" % start if start % 2 }}
    {{ "put(%d, bits);" % (end - 1) if end % 2 }}
  }
  # endif
}
