// `combine_streams` writes a token's shares: those of the branch, and then Sinkhorn's matrix, which stays in registers
// through all its iterations. With subgroups, four lanes own a row each and add up the columns by shuffles. Without,
// one thread owns it all.

# set rows = range(1 if caps.subgroup_min else 4)
const EPSILON = {{ epsilon }};

fn mixing(token: u32, quad: u32, scale: u32) -> vec4f { return m[token * 6 + quad] * scale_at(scale) + base_quad(quad); }
fn sum_of(row: vec4f) -> f32 { return (row.x + row.y) + (row.z + row.w); }

fn combine_streams(token: u32, thread: u32) {
  # for i in rows
  var row{{ i }} = mixing(token, 2 + {{ "thread % 4" if caps.subgroup_min else i }}, 2);
  row{{ i }} = exp(row{{ i }} - max(max(row{{ i }}.x, row{{ i }}.y), max(row{{ i }}.z, row{{ i }}.w)));
  row{{ i }} = row{{ i }} / sum_of(row{{ i }}) + EPSILON;
  # endfor
  let post = mixing(token, 1, 1);

  # for iteration in range(iterations)
  {
    # for i in rows if iteration
    row{{ i }} *= 1 / (sum_of(row{{ i }}) + EPSILON);
    # endfor
    # if caps.subgroup_min
    let pair = row0 + subgroupShuffleXor(row0, 1u);
    let columns = 1 / (pair + subgroupShuffleXor(pair, 2u) + EPSILON);
    # else
    let columns = 1 / ((row0 + row1) + (row2 + row3) + EPSILON);
    # endif
    # for i in rows
    row{{ i }} *= columns;
    # endfor
  }
  # endfor

  if thread < {{ 4 // rows | length }} {
    # for i in rows
    {{ result }}[token * 5 + 1 + thread + {{ i }}] = row{{ i }};
    # endfor
  }
  if thread == 0 { {{ result }}[token * 5] = 2 * vec4f({% for i in "xyzw" %}sigmoid(post.{{ i }}), {% endfor %}); }
}
