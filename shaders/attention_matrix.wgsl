// Attention for a run of consecutive tokens, or for packed `texts`, on matrix units. A subgroup owns `side` queries of
// one head, and a workgroup's subgroups share a KV head, whose keys they walk 32 at a time.
// A matrix's elements cannot be named, so scores and weights pass through shared memory, where a thread owns a part of
// one query's. For the same reason the sums are slow to rescale. So a query keeps the peak that it has until a score
// passes it by HEADROOM, which f16 weights can hold, and which seldom happens after the first keys.

# include "step.wgsl"
# include "seen_packed.wgsl" if texts else "seen.wgsl"
# set place = "(sequence + %%s * %d)" % (heads // group) if texts else "(sequence + cell_at(start, %s))"
# if dtype == "f16"
#   for name in ("keys", "values")
var<storage, read> {{ name }}: array<vec4u>;
fn {{ name }}_word(word: u32) -> vec4u { return {{ name }}[word]; }
#   endfor
# else
#   set caches = ["keys", "values"]
#   include "cache.wgsl"
#   for name in caches
#     set widened = "finite" if dtype == "f32" else "from_cache"
fn {{ name }}_word(word: u32) -> vec4u { return packed({{ widened }}({{ name }}_quad(2 * word)), {{ widened }}({{ name }}_quad(2 * word + 1))); }
#   endfor
# endif
var<storage, read> q: array<vec4f>;
# if sinks is defined
#   from "floats.wgsl" import vector
var<storage, read> vectors: array<vec4u>;
{{ vector("sinks", sinks) }}
# endif
# if not texts
var<storage, read> batch: array<Row>;
# endif
var<storage, read_write> y: array<vec4f>;

# set threads, words, parts = teams * subgroup, head // 8, subgroup // side
# set tokens = teams // together * side
# set own_quads = range(8 // parts)
# set loads = range((32 * words + threads - 1) // threads)
# set dims, key_blocks = range(head // side), range(32 // side)
const WORDS = {{ words }}u;  // of 16 bytes, in a head
const PITCH = WORDS + 1;  // a gap spreads the rows over the banks
const LOWEST = -1e30;
const HEADROOM = 10.0;  // in powers of two
alias Left = subgroup_matrix_left<f16, {{ side }}, {{ side }}>;
alias Right = subgroup_matrix_right<f16, {{ side }}, {{ side }}>;
alias Result = subgroup_matrix_result<f32, {{ side }}, {{ side }}>;
var<workgroup> tile: array<vec4u, 64 * PITCH>;  // 32 keys and 32 values; at first, the queries
var<workgroup> scores: array<vec4u, {{ teams * side }} * 9>;
var<workgroup> weights: array<vec4u, {{ teams * side }} * 5>;
var<workgroup> rescaled_at: u32;

fn packed(a: vec4f, b: vec4f) -> vec4u {
  return vec4u(pack2x16float(a.xy), pack2x16float(a.zw), pack2x16float(b.xy), pack2x16float(b.zw));
}

fn finite(quad: vec4f) -> vec4f { return clamp(quad, vec4f(-65504), vec4f(65504)); }

# macro across_parts(value, join)
#   for distance in (1, 2, 4) if distance < parts
    {{ value }} = {{ join % (value, "subgroupShuffleXor(%s, %du)" % (value, distance * side)) }};
#   endfor
# endmacro

// Shows the caller 32 columns of the sums at a time, in `scores`.
# macro through_scores(reload)
#   for first in range(0, head, 32)
    workgroupBarrier();
#     for b in key_blocks
    subgroupMatrixStore<row_major>(&scores, team * {{ side * 9 }} + {{ b * side // 4 }}, sums{{ first // side + b }}, 9u);
#     endfor
    workgroupBarrier();
#     for i in own_quads
    {{ caller(i, first // 4 + i) }}
#     endfor
#     if reload
    workgroupBarrier();
#       for b in key_blocks
    sums{{ first // side + b }} = subgroupMatrixLoad<Result, row_major>(&scores, team * {{ side * 9 }} + {{ b * side // 4 }}, 9u);
#       endfor
#     endif
#   endfor
# endmacro

@compute @workgroup_size({{ threads }})
fn main(
  @builtin(workgroup_id) id: vec3u,
  @builtin(num_workgroups) groups: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let first_token = (groups.z - 1 - id.z) * {{ tokens }};  // the last queries see the most keys, so they start first
  # if texts
  let sequence = id.x * {{ together }} / {{ group }};
  let last = last_row_seen(first_token + {{ tokens - 1 }});
  # else
  let start = batch[first_token];
  let sequence = id.x * {{ together }} / {{ group }} * {{ cells }};
  let last = {{ "start.position + %d" % (tokens - 1) if ring else "min(start.position + %d, %d - cell_at(start, 0))" % (tokens - 1, cells - 1) }};
  # endif
  let team = thread / {{ subgroup }} % {{ teams }};
  let part = thread % {{ subgroup }} / {{ side }};
  let query = team * {{ side }} + thread % {{ side }};
  let own = query % {{ tokens }};
  let at = (min(first_token + own, {{ capacity - 1 }}) * {{ heads }} + {{ first * group }} + id.x * {{ together }} + query / {{ tokens }}) * WORDS * 2;
  let own_scores = query * 9 + part * {{ own_quads | length }};
  # if texts
  let first_seen = first_row_seen(first_token);
  let newest = last_row_seen(first_token + own);
  let reach = newest + 1 - first_row_seen(first_token + own);
  # else
  let first_seen = oldest(start.position);
  # endif

  # macro fetch(declare, name, first_key)
  #   for i in loads
  {{ declare }}{{ name }}{{ i }} = {{ name }}_word({{ place % ("min(%s + (thread + %d) / WORDS %% 32, last)" % (first_key, i * threads)) }} * WORDS + (thread + {{ i * threads }}) % WORDS);
  #   endfor
  # endmacro
  # macro stage(name, first_row)
  #   for i in loads
  tile[({{ first_row }} + (thread + {{ i * threads }}) / WORDS % 32) * PITCH + (thread + {{ i * threads }}) % WORDS] = {{ name }}{{ i }};
  #   endfor
  # endmacro
  {{ fetch("var ", "keys", "first_seen") }}
  {{ fetch("var ", "values", "first_seen") }}
  if thread == 0 { rescaled_at = 0; }
  # for word in range(0, words, parts)
  tile[query * PITCH + part + {{ word }}] = packed(finite(q[at + 2 * part + {{ 2 * word }}]), finite(q[at + 2 * part + {{ 2 * word + 1 }}]));
  # endfor
  workgroupBarrier();
  # for d in dims
  let q{{ d }} = subgroupMatrixLoad<Left, row_major>(&tile, team * {{ side }} * PITCH + {{ d * side // 8 }}, PITCH);
  var sums{{ d }} = Result();
  # endfor
  workgroupBarrier();
  {{ stage("keys", 0) }}
  {{ fetch("", "keys", "first_seen + 32") }}
  workgroupBarrier();

  var peak = LOWEST;
  var mass = 0.0;
  for (var first_key = first_seen; first_key <= last; first_key += 32) {
    {% for b in key_blocks %}var products{{ b }} = Result(); {% endfor %}
    # for d in dims
    #   for b in key_blocks
    products{{ b }} = subgroupMatrixMultiplyAccumulate(q{{ d }}, subgroupMatrixLoad<Right, col_major>(&tile, {{ b * side }} * PITCH + {{ d * side // 8 }}, PITCH), products{{ b }});
    #   endfor
    # endfor
    # for b in key_blocks
    subgroupMatrixStore<row_major>(&scores, team * {{ side * 9 }} + {{ b * side // 4 }}, products{{ b }}, 9u);
    # endfor
    workgroupBarrier();

    {{ stage("keys", 0) }}
    {{ stage("values", 32) }}
    {{ fetch("", "keys", "first_key + 64") }}
    {{ fetch("", "values", "first_key + 32") }}
    let age = {{ "newest" if texts else "start.position + own" }} - first_key - part * {{ 32 // parts }};  // a later key's wraps around
    var tops = vec4f(LOWEST);
    # for i in own_quads
    let seen{{ i }} = age - vec4u({{ range(4 * i, 4 * i + 4) | join(", ") }}) < vec4u({{ "reach" if texts else window or cells }});
    let scores{{ i }} = select(vec4f(LOWEST), bitcast<vec4f>(scores[own_scores + {{ i }}]) * {{ scale * 1.4426950408889634 }}, seen{{ i }});
    tops = max(tops, scores{{ i }});
    # endfor
    var top = max(max(tops.x, tops.y), max(tops.z, tops.w));
    {{ across_parts("top", "max(%s, %s)") }}
    var fade = 1.0;
    if top > peak + HEADROOM {
      fade = exp2(peak - top);
      peak = top;
      mass *= fade;
      if first_key > first_seen { rescaled_at = first_key + 1; }
    }
    # for i in own_quads
    let weights{{ i }} = exp2(scores{{ i }} - peak);
    #   if i % 2
    weights[query * 5 + part * {{ 4 // parts }} + {{ i // 2 }}] = packed(weights{{ i - 1 }}, weights{{ i }});
    mass += dot(weights{{ i - 1 }} + weights{{ i }}, vec4f(1));
    #   endif
    # endfor

    if workgroupUniformLoad(&rescaled_at) == first_key + 1 {
      # call(i, _) through_scores(reload=true)
      scores[own_scores + {{ i }}] = bitcast<vec4u>(bitcast<vec4f>(scores[own_scores + {{ i }}]) * fade);
      # endcall
      workgroupBarrier();
    }
    # for b in key_blocks
    let p{{ b }} = subgroupMatrixLoad<Left, row_major>(&weights, team * {{ side * 5 }} + {{ b * side // 8 }}, 5u);
    #   for d in dims
    sums{{ d }} = subgroupMatrixMultiplyAccumulate(p{{ b }}, subgroupMatrixLoad<Right, row_major>(&tile, {{ 32 + b * side }} * PITCH + {{ d * side // 8 }}, PITCH), sums{{ d }});
    #   endfor
    # endfor
  }

  {{ across_parts("mass", "%s + %s") }}
  # if sinks is defined
  mass += exp2(min(sinks_at(at / (WORDS * 2) % {{ heads }}) * 1.4426950408889634 - peak, 100));
  # endif
  # call(i, quad) through_scores(reload=false)
  if first_token + own < {{ capacity }} { y[at + part * {{ own_quads | length }} + {{ quad }}] = bitcast<vec4f>(scores[own_scores + {{ i }}]) / mass; }
  # endcall
}
