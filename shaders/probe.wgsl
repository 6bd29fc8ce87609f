// Arithmetic and nothing else, for timing: chains of multiply-adds, or of packed dot products. Each step feeds on
// another chain, so that no compiler can shorten it.

var<storage, read_write> result: array<u32>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  # for i in range(8)
  var chain{{ i }} = {{ "u32" if packed else "f32" }}(result[{{ i }}] + id.x % 2) / 4;
  # endfor
  for (var round = 0u; round < {{ steps // 64 }}; round++) {
    # for i in range(64)
    #   set own, other = "chain%d" % (i % 8), "chain%d" % ((i + 1) % 8)
    {{ own }} = {{ ("%s + u32(dot4I8Packed(%s, %s))" if packed else "fma(%s, %s, -%s)") % (own, other, own) }};
    # endfor
  }
  // Hardly any thread stores, since so many stores to one place would take longer than the arithmetic.
  if bitcast<u32>({% for i in range(8) %}chain{{ i }} + {% endfor %}0) == 0x12345678 { result[8] = 1; }
}
