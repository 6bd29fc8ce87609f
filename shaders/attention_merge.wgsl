// Joins the splits of attention.wgsl. A thread owns one quad of one head, and loads all its splits at once.

# include "step.wgsl"
# include "seen.wgsl"
var<storage, read> partials: array<vec4f>;  // for each head and split: its sums, and then (peak, mass)
var<storage, read> batch: array<Row>;
var<storage, read_write> y: array<vec4f>;

const QUADS = {{ head // 4 }}u;

@compute @workgroup_size(QUADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) quad: u32) {
  let head = id.z * {{ heads }} + id.x;
  let last = last_key(batch[id.z], id.z) / 64;  // later splits had no keys, and wrote nothing
  var peak = -1e30;
  # for split in range(splits)
  let at{{ split }} = (head * {{ splits }} + min({{ split }}, last)) * (QUADS + 1);
  let sum{{ split }} = partials[at{{ split }} + quad];
  let softmax{{ split }} = partials[at{{ split }} + QUADS].xy;
  peak = max(peak, softmax{{ split }}.x);
  # endfor
  var sum = vec4f();
  var mass = 0.0;
  # for split in range(splits)
  let fade{{ split }} = select(0, exp(softmax{{ split }}.x - peak), {{ split }} <= last);
  sum += fade{{ split }} * sum{{ split }};
  mass += fade{{ split }} * softmax{{ split }}.y;
  # endfor
  y[head * QUADS + quad] = sum / mass;
}
