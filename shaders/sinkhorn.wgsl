// `combine_streams` writes a token's shares: those of the branch, and then Sinkhorn's matrix. The iterations leave the
// softmax as it is, in registers, and only update a divisor for each row and column, which halves the chain of
// dependent steps. With subgroups, lane i of four owns those of row i and column i. Without, one thread owns all.

const EPSILON = {{ epsilon }};

fn mixing(token: u32, quad: u32, scale: u32) -> vec4f { return m[token * 6 + quad] * scale_at(scale) + base_quad(quad); }

fn softmax_row(token: u32, row: u32) -> vec4f {
  let logits = mixing(token, 2 + row, 2);
  let powers = exp(logits - max(max(logits.x, logits.y), max(logits.z, logits.w)));
  return powers / dot(powers, vec4f(1)) + EPSILON;
}

# if caps.subgroup_min
// A lane keeps its vectors in the order of its exchanges: element i belongs with lane `own ^ i`.
fn in_lane_order(values: vec4f, lane: u32) -> vec4f {
  let paired = select(values, values.yxwz, lane % 2 == 1);
  return select(paired, paired.zwxy, lane % 4 >= 2);
}

fn exchange(sent: vec4f) -> vec4f {
  return vec4f(sent.x, subgroupShuffleXor(sent.y, 1u), subgroupShuffleXor(sent.z, 2u), subgroupShuffleXor(sent.w, 3u));
}

fn next_divisor(divisor: f32, line: vec4f, other: f32) -> f32 {
  let scales = exchange(vec4f(1 / other));
  return fma(line.w, scales.w, fma(line.z, scales.z, fma(line.y, scales.y, fma(line.x, scales.x, EPSILON * divisor))));
}
# endif

fn combine_streams(token: u32, thread: u32) {
  let post = mixing(token, 1, 1);
  # if caps.subgroup_min
  let row = in_lane_order(softmax_row(token, thread % 4), thread);
  let column = exchange(row);
  var by_row = 1.0;
  var by_column = dot(column, vec4f(1)) + EPSILON;
  # for _ in range(1, iterations)
  by_row = next_divisor(by_row, row, by_column);
  by_column = next_divisor(by_column, column, by_row);
  # endfor
  let shares_of_row = in_lane_order(row * exchange(vec4f(1 / by_column)) / by_row, thread);
  if thread < 4 { {{ result }}[token * 5 + 1 + thread] = shares_of_row; }
  # else
  let rows = mat4x4f({% for row in range(4) %}softmax_row(token, {{ row }}), {% endfor %});
  var by_row = vec4f(1);
  var by_column = rows * by_row + EPSILON;
  # for _ in range(1, iterations)
  by_row = EPSILON * by_row + (1 / by_column) * rows;
  by_column = EPSILON * by_column + rows * (1 / by_row);
  # endfor
  #   for row in range(4)
  if thread == 0 { {{ result }}[token * 5 + {{ 1 + row }}] = rows[{{ row }}] / (by_column * by_row[{{ row }}]); }
  #   endfor
  # endif
  if thread == 0 { {{ result }}[token * 5] = 2 * vec4f({% for i in "xyzw" %}sigmoid(post.{{ i }}), {% endfor %}); }
}
