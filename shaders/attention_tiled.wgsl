// Attention for a run of consecutive tokens, or for packed `texts`. A workgroup owns 32 queries of one head and walks
// the keys 64 at a time, with an online softmax. A thread owns 4 queries: their scores for 4 keys, and every 16th quad
// of their output. One shared tile holds a chunk of the keys, and then the softmax weights.

# include "step.wgsl"
# set caches = ["keys", "values"]
# include "cache.wgsl"
# include "seen_packed.wgsl" if texts else "seen.wgsl"
# set place = "(sequence + %%s * %d)" % (heads // group) if texts else "(sequence + cell_at(start, %s))"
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

# set own_quads = range(0, head // 4, 16)
const QUADS = {{ head // 4 }}u;
const LOWEST = -1e30;
var<workgroup> tile: array<vec4f, 64 * 9>;  // [key][quad] or [key][band]; a stride of 9 spreads keys over the banks
var<workgroup> lanes: array<vec4f, 128>;

@compute @workgroup_size(128)
fn main(
  @builtin(workgroup_id) id: vec3u,
  @builtin(num_workgroups) groups: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let block = groups.z - 1 - id.z;  // the last queries see the most keys, so they start first
  # if texts
  let sequence = id.x / {{ group }};
  let last = last_row_seen(block * 32 + 31);
  # else
  let start = batch[block * 32];
  let sequence = id.x / {{ group }} * {{ cells }};
  let last = {{ "start.position + 31" if ring else "min(start.position + 31, %d - cell_at(start, 0))" % (cells - 1) }};
  # endif
  let lane = thread % 16;
  let band = thread / 16;
  let own = band * 4 + vec4u(0, 1, 2, 3);
  let at = (min(block * 32 + own, vec4u({{ capacity - 1 }})) * {{ heads }} + {{ first * group }} + id.x) * QUADS;
  # if texts
  let newest = vec4u({% for i in "xyzw" %}last_row_seen(block * 32 + own.{{ i }}), {% endfor %});
  let reach = newest + 1 - vec4u({% for i in "xyzw" %}first_row_seen(block * 32 + own.{{ i }}), {% endfor %});
  # endif

  // In these, each vec4f has one element for each of the thread's queries.
  var peak = vec4f(LOWEST);
  var mass = vec4f();
  # for quad in own_quads
  var sums{{ quad }} = mat4x4f();
  # endfor

  for (var first_key = {{ "first_row_seen(block * 32)" if texts else "oldest(start.position)" }}; first_key <= last; first_key += 64) {
    # for j in range(4)
    var scores{{ j }} = vec4f();
    # endfor
    for (var chunk = 0u; chunk < QUADS; chunk += 8) {
      let quad = chunk + thread % 8;
      # for j in range(4)
      let k{{ j }} = keys_quad({{ place % ("min(first_key + thread / 8 + %d, last)" % (16 * j)) }} * QUADS + min(quad, QUADS - 1));
      # endfor
      workgroupBarrier();
      # for j in range(4)
      tile[thread + thread / 8 + {{ 16 * 9 * j }}] = select(vec4f(), from_cache(k{{ j }}), quad < QUADS);
      # endfor
      workgroupBarrier();
      # for i in range(8)
      {
        let quad = {{ "min(chunk + %d, QUADS - 1)" % i if head % 32 else "chunk + %d" % i }};
        let m = transpose(mat4x4f(q[at.x + quad], q[at.y + quad], q[at.z + quad], q[at.w + quad]));
        # for j in range(4)
        let a{{ j }} = tile[lane * 9 + {{ 16 * 9 * j + i }}];
        scores{{ j }} = fma(m[3], a{{ j }}.wwww, fma(m[2], a{{ j }}.zzzz, fma(m[1], a{{ j }}.yyyy, fma(m[0], a{{ j }}.xxxx, scores{{ j }}))));
        # endfor
      }
      # endfor
    }

    # for j in range(4)
    let ages{{ j }} = {{ "newest" if texts else "start.position + own" }} - (first_key + lane + {{ 16 * j }});  // a later key's wraps around
    scores{{ j }} = select(vec4f(LOWEST), scores{{ j }} * {{ scale }}, ages{{ j }} < {{ "reach" if texts else "vec4u(%d)" % (window or cells) }});
    # endfor
    lanes[thread] = max(max(scores0, scores1), max(scores2, scores3));
    workgroupBarrier();
    let earlier = peak;
    # for other in range(16)
    peak = max(peak, lanes[band * 16 + {{ other }}]);
    # endfor
    let fade = exp(earlier - peak);
    mass *= fade;
    # for j in range(4)
    let weights{{ j }} = exp(scores{{ j }} - peak);
    mass += weights{{ j }};
    tile[(lane + {{ 16 * j }}) * 9 + band] = weights{{ j }};
    # endfor
    workgroupBarrier();

    # for quad in own_quads
    #   for i in range(4)
    sums{{ quad }}[{{ i }}] *= fade;
    #   endfor
    # endfor
    for (var key = 0u; key < min(64, last + 1 - first_key); key += 8) {
      # for j in range(8)
      {
        let weights = tile[(key + {{ j }}) * 9 + band];
        let value = {{ place % ("min(first_key + key + %d, last)" % j) }} * QUADS;
        # for quad in own_quads
        let v{{ quad }} = from_cache(values_quad(value + min(lane + {{ quad }}, QUADS - 1)));
        #   for i in range(4)
        sums{{ quad }}[{{ i }}] = fma(weights, vec4f(v{{ quad }}[{{ i }}]), sums{{ quad }}[{{ i }}]);
        #   endfor
        # endfor
      }
      # endfor
    }
  }

  lanes[thread] = mass;
  workgroupBarrier();
  let sunk = {{ "exp(min(sinks_at(%d + id.x) - peak, vec4f(80)))" % (first * group) if sinks is defined else "vec4f()" }};
  let total = {% for other in range(16) %}lanes[band * 16 + {{ other }}] + {% endfor %}sunk;
  # for quad in own_quads
  let by_query{{ quad }} = transpose(sums{{ quad }});
  #   for i in range(4)
  if lane + {{ quad }} < QUADS && block * 32 + own[{{ i }}] < {{ capacity }} {
    y[at[{{ i }}] + lane + {{ quad }}] = by_query{{ quad }}[{{ i }}] / total[{{ i }}];
  }
  #   endfor
  # endfor
}
