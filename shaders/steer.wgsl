// Applies a sequence's mask, bias and penalties to its logits. A thread owns one token of one row.

# include "step.wgsl"
var<storage, read> logits: array<f32>;
var<storage, read> batch: array<Row>;
var<storage, read> banned: array<u32>;
var<storage, read> bias: array<f32>;
var<storage, read> penalties: array<vec2f>;
var<storage, read_write> counts: array<i32>;
var<storage, read_write> y: array<u32>;  // as bits, since WGSL has no infinity

const VOCABULARY = {{ widths.y }}u;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= VOCABULARY { return; }
  let row = batch[id.z];
  let sequence = row.cell / {{ context }};
  let own = sequence * VOCABULARY + id.x;
  if id.x == row.token { counts[own]++; }
  let count = f32(counts[own]);
  let logit = logits[id.z * VOCABULARY + id.x] + bias[own] - dot(penalties[sequence], vec2f(min(count, 1), count));
  let bits = banned[sequence * {{ widths.banned }} + id.x / 32] >> (id.x % 32);
  y[id.z * VOCABULARY + id.x] = select(bitcast<u32>(logit), 0xff800000u, (bits & 1) != 0);
}
