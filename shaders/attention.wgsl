// Attention for rows that each have their own position. A workgroup owns `together` query heads of one KV head, and
// every `splits`-th tile of 64 keys. Four threads score each key. Then a thread owns one quad of the output and some
// of the tile's keys, with an online softmax of its own, so that threads need to agree only once, at the end.
// The next tile's loads are in flight meanwhile.
// With splits, the results stay unnormalised for attention_merge.wgsl.
// With `turns`, it also does the work of rope.wgsl for a lone token. Each workgroup makes the newest key and value for
// itself, and uses those in place of the cache's, which one of them writes.

# include "step.wgsl"
# set caches = ["keys", "values", "entries"] if listed else ["keys", "values"]
# include "cache.wgsl"
# include "seen.wgsl"
# from "floats.wgsl" import vector
# set result = "partials" if splits > 1 else "y"
# set ropes = turns is defined
# for name in (("x", "k", "v") if ropes else ("q",))
var<storage, read> {{ name }}: array<vec4f>;
# endfor
var<storage, read> batch: array<Row>;
var<storage, read_write> {{ result }}: array<vec4f>;
# if sinks or ropes
var<storage, read> vectors: array<vec4u>;
# endif
{{ vector("sinks", sinks) if sinks }}

# set quads = head // 4
# set teams = 256 // columns
# set own_keys = range(64 // teams)
const QUADS = {{ quads }}u;
const COLUMNS = {{ columns }}u;  // QUADS, rounded up to a power of two
const TEAMS = {{ teams }}u;
const LOWEST = -1e30;
var<workgroup> queries: array<vec4f, {{ together }} * QUADS>;
var<workgroup> scores: array<f32, {{ together }} * 256>;  // four addends for each key
var<workgroup> team_sums: array<vec4f, 256>;
var<workgroup> team_softmax: array<vec2f, TEAMS>;
# if ropes
var<workgroup> newest_key: array<CacheQuad, QUADS>;
#   set slots = together + 1
#   include "rotate.wgsl"
# endif

// Where a key starts. One of the entries is marked by the top bit.
fn place_of(row: Row, index: u32, kv_head: u32, key: u32) -> u32 {
  let position = first_seen(row, index) + key;
  # if listed
  if position > row.position { return 0x80000000 | (chosen[index * {{ listed }} + position - row.position] * QUADS); }
  # endif
  return (kv_head * {{ cells }} + cell_at(row, position)) * QUADS;
}

# for cache in ("keys", "values")
fn {{ cache }}_at(place: u32) -> CacheQuad {
  {{ "if place >= 0x80000000 { return entries_quad(place - 0x80000000); }" if listed }}
  return {{ cache }}_quad(place);
}
# endfor

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let first_head = id.z * {{ heads }} + {{ first * group }} + id.x * {{ together }};
  let kv_head = id.x * {{ together }} / {{ group }};
  let team = thread / COLUMNS;
  let column = min(thread % COLUMNS, QUADS - 1);
  # if ropes
  let slot = min(team, {{ together }});  // a team for each query head, and the rest for the key
  let is_key = slot == {{ together }};
  let unturned = select(x[(first_head + min(team, {{ together - 1 }})) * QUADS + column], k[({{ first }} + kv_head) * QUADS + column], is_key);
  let weights = select({% for name, norm in (("x", x_norm), ("k", k_norm)) %}{{ name ~ "_norm_quad(column)" if norm else "vec4f(1)" }}, {% endfor %}is_key);
  let newest_value = to_cache(v[({{ first }} + kv_head) * QUADS + column]);
  # endif
  let row = batch[id.z];
  let last = last_key(row, id.z);
  if id.y * 64 > last { return; }

  # macro fetch(declare, tile)
    {{ declare }}key = place_of(row, id.z, kv_head, min({{ tile }} + thread / 4, last));
    # for i in range(0, quads, 4)
    {{ declare }}next_k{{ i }} = keys_at(key + min(thread % 4 + {{ i }}, QUADS - 1));
    # endfor
    # for j in own_keys
    {{ declare }}next_v{{ j }} = values_at(place_of(row, id.z, kv_head, min({{ tile }} + team + {{ j * teams }}, last)) + column);
    # endfor
  # endmacro
  {{ fetch("var ", "id.y * 64") }}

  # if ropes
  let normed = select({{ "true" if x_norm else "false" }}, {{ "true" if k_norm else "false" }}, is_key);
  let turned = rotate(unturned, weights, normed, slot, column, row.position);
  if !is_key { queries[slot * QUADS + column] = turned * {{ scale }}; }
  if team == {{ together }} {
    newest_key[column] = to_cache(turned);
    if id.y == 0 && id.x * {{ together }} % {{ group }} == 0 {
      let cell = (kv_head * {{ cells }} + row.cell) * QUADS + column;
      keys[cell] = to_cache(turned);
      values[cell] = newest_value;
    }
  }
  # else
  for (var i = thread; i < {{ together }} * QUADS; i += 256) { queries[i] = q[first_head * QUADS + i] * {{ scale }}; }
  # endif
  # for h in range(together)
  var sum{{ h }} = vec4f();
  var peak{{ h }} = LOWEST;
  var mass{{ h }} = 0.0;
  #   if sinks
  if id.y == 0 && team == 0 {
    peak{{ h }} = sinks_at((first_head + {{ h }}) % {{ heads }});
    mass{{ h }} = 1;
  }
  #   endif
  # endfor

  for (var tile = id.y * 64; tile <= last; tile += {{ splits * 64 }}) {
    {% for i in range(0, quads, 4) %}var k{{ i }} = next_k{{ i }}; {% endfor %}
    {% for j in own_keys %}var v{{ j }} = next_v{{ j }}; {% endfor %}
    if tile + {{ splits * 64 }} <= last { {{ fetch("", "tile + %d" % (splits * 64)) }} }
    workgroupBarrier();
    # if ropes
    if tile + 63 >= last {
      if tile + thread / 4 >= last {
        {% for i in range(0, quads, 4) %}k{{ i }} = newest_key[min(thread % 4 + {{ i }}, QUADS - 1)]; {% endfor %}
      }
      # for j in own_keys
      if tile + team + {{ j * teams }} >= last { v{{ j }} = newest_value; }
      # endfor
    }
    # endif

    # for h in range(together)
    {
      var products = vec4f();
      # for i in range(0, quads, 4)
      if thread % 4 + {{ i }} < QUADS { products += queries[thread % 4 + {{ h * quads + i }}] * from_cache(k{{ i }}); }
      # endfor
      scores[{{ h * 256 }} + thread] = dot(products, vec4f(1));
    }
    # endfor
    workgroupBarrier();

    # for h in range(together)
    {
      var peak = peak{{ h }};
      # for j in own_keys
      let seen{{ j }} = tile + team + {{ j * teams }} <= last;
      let score{{ j }} = {% for part in range(4) %}scores[team * 4 + {{ h * 256 + j * teams * 4 + part }}] + {% endfor %}0;
      peak = max(peak, select(LOWEST, score{{ j }}, seen{{ j }}));
      # endfor
      let fade = exp(peak{{ h }} - peak);
      peak{{ h }} = peak;
      sum{{ h }} *= fade;
      mass{{ h }} *= fade;
      # for j in own_keys
      let weight{{ j }} = select(0, exp(score{{ j }} - peak), seen{{ j }});
      sum{{ h }} += weight{{ j }} * from_cache(v{{ j }});
      mass{{ h }} += weight{{ j }};
      # endfor
    }
    # endfor
  }

  # for h in range(together)
  {{ "workgroupBarrier();" if h }}
  team_sums[thread] = sum{{ h }};
  if thread % COLUMNS == 0 { team_softmax[team] = vec2f(peak{{ h }}, mass{{ h }}); }
  workgroupBarrier();
  if thread < QUADS {
    var peak = LOWEST;
    # for other in range(teams)
    peak = max(peak, team_softmax[{{ other }}].x);
    # endfor
    var sum = vec4f();
    var mass = 0.0;
    # for other in range(teams)
    let fade{{ other }} = exp(team_softmax[{{ other }}].x - peak);
    sum += fade{{ other }} * team_sums[{{ other * columns }} + thread];
    mass += fade{{ other }} * team_softmax[{{ other }}].y;
    # endfor
    # if splits > 1
    let at = ((first_head + {{ h }}) * {{ splits }} + id.y) * (QUADS + 1);
    partials[at + thread] = sum;
    if thread == 0 { partials[at + QUADS] = vec4f(peak, mass, 0, 0); }
    # else
    y[(first_head + {{ h }}) * QUADS + thread] = sum / mass;
    # endif
  }
  # endfor
}
