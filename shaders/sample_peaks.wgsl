// The first half of picking a token, spread over the device. A workgroup owns one span of a row's logits, and applies
// the repetition penalty to it. Thread t then keeps the best of the span's tokens t, t + 256, ... for sample.wgsl.

# include "step.wgsl"
# include "rank.wgsl"
# from "sample_span.wgsl" import constants, scan with context
var<storage, read> batch: array<Row>;
var<storage, read> history: array<u32>;
var<storage, read> settings: array<Sampling>;
var<storage, read_write> logits: array<f32>;
var<storage, read_write> peaks: array<vec2u>;  // (rank, token)
{{ constants() }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = batch[group.z];
  let penalty = settings[group.z].penalty;
  let start = group.z * VOCABULARY;
  let span = group.x;

  if penalty != 1 {  // all read before any writes, so a token that recurs is penalised once
    let recent = history[row.cell - min(thread, min(row.position, {{ window - 1 }}))];
    var logit = 0.0;
    if recent / SPAN == span { logit = logits[start + recent]; }
    storageBarrier();
    if recent / SPAN == span { logits[start + recent] = select(logit * penalty, logit / penalty, logit > 0); }
    storageBarrier();
  }

  var best = vec2u();
  {{ scan("if rank > best.x { best = vec2u(rank, id); }") }}
  peaks[(group.z * SPANS + span) * THREADS + thread] = best;
}
