// Pools each block of tokens into one entry. Every channel has a softmax of its own, so a thread owns a channel, and
// reads back from the ring only what it wrote there itself. A cell of the ring is a token's values and then its gates.

# extends "scan.wgsl"

# block inputs
var<storage, read> x: array<f32>;
var<storage, read> gate: array<f32>;
var<storage, read> bias: array<f32>;
# endblock

# block walk
# set cells, wide = halves * ratio, widths.x
  for (var index = id.z; index < end; index++) {
    let row = batch[index];
    for (var channel = id.x; channel < {{ wide }}; channel += WIDTH) {
      let at = index * {{ wide }} + channel;
      ring[row.cell * {{ 2 * wide }} + channel] = x[at];
      ring[row.cell * {{ 2 * wide }} + {{ wide }} + channel] = gate[at] + bias[at];
    }

    var peak = -1e30;
    var mass = 0.0;
    var sum = 0.0;
    let pooled = select(0, min({{ cells }}, row.position + 1), (row.position + 1) % {{ ratio }} == 0);
    for (var age = 0u; age < pooled; age++) {
      let cell = row.cell - row.position % {{ cells }} + (row.position - age) % {{ cells }};
      let at = cell * {{ 2 * wide }} + select(0, {{ wide - widths.y }}u, age < {{ ratio }}) + id.x;
      let logit = ring[at + {{ wide }}];
      let fade = exp(peak - max(peak, logit));
      peak = max(peak, logit);
      mass = mass * fade + exp(logit - peak);
      sum = sum * fade + exp(logit - peak) * ring[at];
    }
    y[index * WIDTH + id.x] = sum / max(mass, 1);
  }
# endblock
