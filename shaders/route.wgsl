// Picks a token's experts and weighs them. A workgroup owns a token. A thread counts how many experts beat its own,
// which is that expert's place among the chosen, so nothing is sorted.

# include "step.wgsl"
# include "functions.wgsl"
# include "rank.wgsl"
# include "weights.wgsl"
var<storage, read> logits: array<f32>;
# if stored.table is defined
var<storage, read> batch: array<Row>;
# endif
var<storage, read_write> ids: array<u32>;
var<storage, read_write> y: array<f32>;

# set size = threads if widths.logits <= threads or caps.software else 256
# set quads = (widths.logits + 15) // 16 * 4
const EXPERTS = {{ widths.logits }}u;
const USED = {{ widths.ids }}u;
var<workgroup> ranks: array<u32, {{ quads * 4 }}>;
var<workgroup> chosen: array<u32, USED>;
var<workgroup> scores: array<f32, USED>;

fn score(token: u32, expert: u32) -> f32 {
  let logit = logits[token * EXPERTS + expert];
  return {{ {"softmax": "logit", "sigmoid": "sigmoid(logit)", "sqrt_softplus": "sqrt(softplus(logit))"}[function] }};
}

@compute @workgroup_size({{ size }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  # if stored.table is defined
  if thread < USED {
    let at = batch[group.z].token * USED + thread;
    chosen[thread] = min(vectors[{{ stored.table.planes[0] }} + at / 4][at % 4], EXPERTS - 1);
    scores[thread] = score(group.z, chosen[thread]);
  }
  # else
  for (var expert = thread; expert < {{ quads * 4 }}; expert += {{ size }}) {
    let real = min(expert, EXPERTS - 1);
    ranks[expert] = select(0, rank_of(score(group.z, real){{ " + bias_at(real)" if stored.bias is defined }}), expert < EXPERTS);
  }
  workgroupBarrier();
  for (var expert = thread; expert < EXPERTS; expert += {{ size }}) {
    let own = ranks[expert];
    var place = 0u;
    for (var first = 0u; first < EXPERTS; first += 16) {
      # for i in range(16)
      place += u32(ranks[first + {{ i }}] > own - u32(first + {{ i }} < expert));  // the first wins a tie
      # endfor
    }
    if place < USED {
      chosen[place] = expert;
      scores[place] = score(group.z, expert);
    }
  }
  # endif
  workgroupBarrier();

  if thread < USED {
    # if function == "softmax"
    let weight = 1 / ({% for i in range(widths.ids) %}bounded_exp(scores[{{ i }}] - scores[thread]) + {% endfor %}0);
    # else
    let weight = scores[thread] / ({% for i in range(widths.ids) %}scores[{{ i }}] + {% endfor %}1e-20);
    # endif
    ids[group.z * USED + thread] = chosen[thread];
    y[group.z * USED + thread] = weight * {{ scale }}{{ " * scales_at(chosen[thread])" if stored.scales is defined }};
  }
}
