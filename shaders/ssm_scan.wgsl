// Mamba-2's scan. Each element of a head has a column of memory, which its thread keeps in registers from the first row
// to the last, so there is no barrier. Its neighbours read the same B and C.

# extends "scan.wgsl"

# block inputs
var<storage, read> xbc: array<vec4f>;
var<storage, read> dt: array<f32>;
var<storage, read> gate: array<f32>;
# endblock

# block walk
# set head, heads = widths.ring, widths.dt
# set state = (widths.xbc - widths.y) // 2 // groups
# set quads = range(state // 4)
  let head = id.x / {{ head }};
  let start = batch[id.z];
  let column = (start.cell * {{ heads }} + head) * {{ state * head }} + id.x % {{ head }};
  let fresh = start.position == 0 && start.done == 0;
  # for i in quads
  var m{{ i }} = select(vec4f({% for j in range(4) %}ring[column + {{ (4 * i + j) * head }}], {% endfor %}), vec4f(), fresh);
  # endfor

  for (var index = id.z; index < end; index++) {
    let row = index * {{ widths.xbc // 4 }};
    let b = row + WIDTH / 4 + head / {{ heads // groups }} * {{ state // 4 }};
    let c = b + {{ groups * state // 4 }};
    let x = xbc[row + id.x / 4][id.x % 4];
    let interval = select(0, softplus(dt[index * {{ heads }} + head] + bias_at(head)), batch[index].done == 0);
    let decay = exp(rates_at(head) * interval);
    var read = vec4f();
    # for i in quads
    m{{ i }} = fma(xbc[b + {{ i }}], vec4f(x * interval), m{{ i }} * decay);
    read = fma(m{{ i }}, xbc[c + {{ i }}], read);
    # endfor
    let z = gate[index * WIDTH + id.x];
    y[index * WIDTH + id.x] = (dot(read, vec4f(1)) + skip_at(head) * x) * z * sigmoid(z);
  }

  # for i in range(state)
  ring[column + {{ i * head }}] = m{{ i // 4 }}[{{ i % 4 }}];
  # endfor
# endblock
