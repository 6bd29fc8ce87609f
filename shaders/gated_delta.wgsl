// The gated delta rule. The columns of a head's memory never meet, so a thread keeps one in registers from the first
// row to the last, and needs no barrier. Its neighbours read the same queries and keys.

# extends "scan.wgsl"

# block inputs
var<storage, read> qkv: array<vec4f>;
var<storage, read> alpha: array<f32>;
var<storage, read> beta: array<f32>;
# endblock

# block walk
# set head, heads = widths.ring, widths.alpha
# set key_quads = (widths.qkv - widths.y) // 8
# set quads = range(head // 4)
  let head = id.x / {{ head }};
  let start = batch[id.z];
  let column = (start.cell * {{ heads }} + head) * {{ head * head }} + id.x % {{ head }};
  let fresh = start.position == 0 && start.done == 0;
  # for i in quads
  var m{{ i }} = select(vec4f({% for j in range(4) %}ring[column + {{ (4 * i + j) * head }}], {% endfor %}), vec4f(), fresh);
  # endfor

  for (var index = id.z; index < end; index++) {
    let query = index * {{ widths.qkv // 4 }} + head * {{ head // 4 }} % {{ key_quads }};
    let key = query + {{ key_quads }};
    var recalled = vec4f();
    var key_squares = vec4f();
    # for i in quads
    let k{{ i }} = qkv[key + {{ i }}];
    recalled = fma(m{{ i }}, k{{ i }}, recalled);
    key_squares = fma(k{{ i }}, k{{ i }}, key_squares);
    # endfor
    let live = batch[index].done == 0;
    let gates = index * {{ heads }} + head;
    let decay = select(1, exp(rates_at(head) * softplus(alpha[gates] + bias_at(head))), live);
    let key_scale = inverseSqrt(dot(key_squares, vec4f(1)) + {{ epsilon }});
    let value = qkv[index * {{ widths.qkv // 4 }} + {{ 2 * key_quads }} + id.x / 4][id.x % 4];
    let surprise = sigmoid(beta[gates]) * (value - decay * key_scale * dot(recalled, vec4f(1)));
    let change = vec4f(select(0, surprise * key_scale, live));

    var read = vec4f();
    var query_squares = vec4f();
    # for i in quads
    let q{{ i }} = qkv[query + {{ i }}];
    m{{ i }} = fma(qkv[key + {{ i }}], change, m{{ i }} * decay);
    read = fma(m{{ i }}, q{{ i }}, read);
    query_squares = fma(q{{ i }}, q{{ i }}, query_squares);
    # endfor
    y[index * WIDTH + id.x] = dot(read, vec4f(1)) * inverseSqrt((dot(query_squares, vec4f(1)) + {{ epsilon }}) * {{ head }});
  }

  # for i in range(head)
  ring[column + {{ i * head }}] = m{{ i // 4 }}[{{ i % 4 }}];
  # endfor
# endblock
