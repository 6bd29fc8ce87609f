// An adapter's addition to a result of project.wgsl: the sum of RANK terms, each an element of `low` times one of `up`.
// Tiled kernels inline this dozens of times, and a driver can stall on one that is unrolled or is repeated for each part.

# set size = 4 if adapter.up.dtype == "f32" else 2
const RANK = {{ adapter.rank }}u;
var<storage, read> low: array<{{ "vec4f" if in_quads else "f32" }}>;

// Where the elements of a matrix's terms start in `vectors` and in a row of `low`. A `pitch` of 0 says that it has none.
struct Update { up: u32, low: u32, pitch: u32 }

fn update_of(work: Work, member: u32, token: u32, row: u32) -> Update {
  var update = Update();
  # for part in parts
  #   for each in part.updates
  #     if each
  if work.part == {{ parts.index(part) }} && member == {{ loop.index0 }} {
    update = Update({{ each.up.planes[0] * 16 // size + part.first }}, {{ each.first }}, {{ each.outputs }});
  }
  #     endif
  #   endfor
  # endfor
  update.up += min(row, work.rows - {{ 4 if in_quads else 1 }});
  update.low += min(token, LAST_TOKEN) * {{ adapter.low_width }};
  return update;
}

# if in_quads
{{ vector("up", adapter.up._replace(planes=(0,))) }}

fn sum_of_terms(update: Update) -> vec4f {
  var sum = vec4f();
  for (var j = 0u; j < select(RANK, 0, update.pitch == 0); j += 4) {
    sum += mat4x4f({% for i in range(4) %}up_quad((update.up + (j + {{ i }}) * update.pitch) / 4), {% endfor %}) * low[(update.low + j) / 4];
  }
  return sum;
}
# else
// It is only fetched, so that a kernel can do other work before it needs the value.
struct Term { word: u32, low: f32 }

fn term_at(update: Update, j: u32) -> Term {
  let word = (update.up + min(j, RANK - 1) * update.pitch) / {{ 4 // size }};
  return Term(vectors[word / 4][word % 4], low[update.low + min(j, RANK - 1)]);
}

fn value_of(term: Term, update: Update, j: u32) -> f32 {
  let value = {{ element_of(adapter.up.dtype, "term.word", "(update.up + j * update.pitch)") }} * term.low;
  return select(0, value, j < RANK && update.pitch > 0);
}

// Of terms `first`, `first + step` and so on.
fn sum_of_some(update: Update, first: u32, step: u32) -> f32 {
  # set together = [adapter.rank, 16 if tokens <= 4 and span is not defined else 4] | min
  var sum = 0.0;
  for (var j = first; j < RANK; j += {{ together }} * step) {
    {% for i in range(together) %}let term{{ i }} = term_at(update, j + {{ i }} * step); {% endfor %}
    sum += {% for i in range(together) %}{{ " + " if i }}value_of(term{{ i }}, update, j + {{ i }} * step){% endfor %};
  }
  return sum;
}

fn sum_of_terms(update: Update) -> f32 { return sum_of_some(update, 0, 1); }
# endif
