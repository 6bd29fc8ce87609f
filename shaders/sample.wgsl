// Picks a token without sorting, after sample_peaks.wgsl.
// One workgroup owns a row, and thread t the tokens t, t + 256, ...
// Top-k, top-p and min-p each keep the logits above some bar. The k-th best of the threads' best logits bounds it from
// below, which leaves a short list. If each thread can take one of it, they count those above their own; if not, the
// bar is found bit by bit. The Gumbel-max trick then draws the token: its noise is a hash of the seed, the position and
// the token, so a seed means the same on every back end.

# include "step.wgsl"
# include "rank.wgsl"
# from "sample_span.wgsl" import constants, scan with context
var<storage, read> batch: array<Row>;
var<storage, read> settings: array<Sampling>;
var<storage, read> logits: array<f32>;
var<storage, read> peaks: array<vec2u>;
var<storage, read_write> candidates: array<u32>;
var<storage, read_write> token: array<u32>;

{{ constants() }}
const POSITIVE_INFINITY = 0xff800000u;  // as ranks
const NEGATIVE_INFINITY = 0x007fffffu;
var<workgroup> bests: array<vec2u, THREADS + 16>;
var<workgroup> addends: array<f32, THREADS + 16>;
var<workgroup> lower_bound: u32;
var<workgroup> listed: atomic<u32>;
var<workgroup> list_length: u32;  // `listed` again, as only a plain variable can be loaded uniformly
var<workgroup> short_list: array<vec2u, THREADS>;  // (rank, token)
var<workgroup> short_bar: atomic<u32>;

// Of two (rank, token) pairs, the higher rank; on a tie, the lower token.
fn better(a: vec2u, b: vec2u) -> vec2u { return select(a, b, b.x > a.x || (b.x == a.x && b.y < a.y)); }

# macro reduction(name, type, shared, combine)
fn {{ name }}(own: {{ type }}, thread: u32) -> {{ type }} {
  {{ shared }}[thread] = own;
  workgroupBarrier();
  var result = own;
  if thread < 16 {
    # for i in range(1, 16)
    result = {{ combine }}(result, {{ shared }}[thread + {{ 16 * i }}]);
    # endfor
    {{ shared }}[THREADS + thread] = result;
  }
  workgroupBarrier();
  result = {{ shared }}[THREADS];
  # for i in range(1, 16)
  result = {{ combine }}(result, {{ shared }}[THREADS + {{ i }}]);
  # endfor
  return result;
}
# endmacro
fn plus(a: f32, b: f32) -> f32 { return a + b; }
{{ reduction("total", "f32", "addends", "plus") }}
{{ reduction("best_of_all", "vec2u", "bests", "better") }}

fn hash(input: u32) -> u32 {
  var h = (input ^ (input >> 16)) * 0x7feb352d;
  h = (h ^ (h >> 15)) * 0x846ca68b;
  return h ^ (h >> 16);
}

// Where a thread's own candidates are: at `start + thread + THREADS * i`, for i below `count`.
struct List { start: u32, thread: u32, count: u32, top: f32 }

// How many candidates reach the bar, or else their share of the softmax, unnormalised.
fn weight_from(list: List, bar: u32, by_mass: bool) -> f32 {
  var own = 0.0;
  for (var i = 0u; i < list.count; i++) {
    let logit = logits[list.start + candidates[list.start + list.thread + i * THREADS]];
    if rank_of(logit) >= bar { own += select(1, exp(logit - list.top), by_mass); }
  }
  return total(own, list.thread);
}

// The highest bar that leaves at least `wanted`.
fn highest_bar(list: List, wanted: f32, by_mass: bool) -> u32 {
  var bar = 0u;
  for (var bit = 0x80000000u; bit != 0; bit >>= 1) {
    bar |= select(0, bit, weight_from(list, bar | bit, by_mass) >= wanted);
  }
  return bar;
}

// The bar that top-k and top-p set, when `short_list` holds all `count` candidates.
fn bar_of_short_list(list: List, count: u32, sampling: Sampling) -> u32 {
  let own = short_list[min(list.thread, max(count, 1) - 1)];
  var above = 0u;
  var place = 0u;
  for (var i = 0u; i < count; i++) {
    above += u32(short_list[i].x > own.x);
    place += u32(better(own, short_list[i]).y != own.y);
  }
  // In order, so that the sums do not depend on which thread came first.
  let in_top_k = sampling.top_k == 0 || above < sampling.top_k;
  if list.thread < count { addends[place] = select(0, exp(logits[list.start + own.y] - list.top), in_top_k); }
  workgroupBarrier();
  var masses = vec2f();  // of those above, and of all
  for (var i = 0u; i < count; i++) { masses += addends[i] * vec2f(f32(i < above), 1); }
  if in_top_k && (sampling.top_p >= 1 || masses.x < sampling.top_p * masses.y) { atomicMin(&short_bar, own.x); }
  workgroupBarrier();
  return atomicLoad(&short_bar);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = batch[group.z];
  let sampling = settings[group.z];
  let start = group.z * VOCABULARY;

  if thread == 0 {  // lavapipe does not zero shared memory as WebGPU promises
    lower_bound = 0;
    atomicStore(&listed, 0u);
    atomicStore(&short_bar, 0xffffffffu);
  }
  var own_best = vec2u();
  let own_peaks = group.z * SPANS * THREADS + thread;
  # for span in range(spans)
  own_best = better(own_best, peaks[own_peaks + {{ span }} * THREADS]);
  # endfor
  let best = best_of_all(own_best, thread);
  var chosen = best.y;

  if sampling.temperature > 0 && sampling.top_k != 1 {
    var beaten_by = 0u;
    for (var other = 0u; other < THREADS; other++) {
      beaten_by += u32(bests[other].x > own_best.x || (bests[other].x == own_best.x && other < thread));
    }
    if beaten_by + 1 == sampling.top_k { lower_bound = own_best.x; }
    workgroupBarrier();

    var bar = max(lower_bound, NEGATIVE_INFINITY + 1);
    var list = List(start, thread, 0, logits[start + best.y]);
    for (var span = 0u; span < SPANS && own_best.x >= bar; span++) {
      if peaks[own_peaks + span * THREADS].x < bar { continue; }
      {{ scan("if rank >= bar { candidates[start + thread + list.count * THREADS] = id; list.count++; }") }}
    }
    let first_place = atomicAdd(&listed, list.count);
    for (var i = 0u; i < list.count && first_place + i < THREADS; i++) {
      let id = candidates[start + thread + i * THREADS];
      short_list[first_place + i] = vec2u(rank_of(logits[start + id]), id);
    }
    workgroupBarrier();
    if thread == 0 { list_length = atomicLoad(&listed); }
    let count = workgroupUniformLoad(&list_length);
    if count <= THREADS {
      bar = bar_of_short_list(list, count, sampling);
    } else {
      if sampling.top_k > 0 { bar = max(bar, highest_bar(list, f32(sampling.top_k), false)); }
      if sampling.top_p < 1 { bar = max(bar, highest_bar(list, sampling.top_p * weight_from(list, bar, true), true)); }
    }
    bar = min(bar, best.x);

    let stream = hash(hash(hash(sampling.seed_low) ^ sampling.seed_high) ^ row.position);
    var draw = vec2u();
    for (var i = 0u; i < list.count; i++) {
      let id = candidates[start + thread + i * THREADS];
      let logit = logits[start + id];
      if rank_of(logit) >= bar && (id == best.y || exp(logit - list.top) >= sampling.min_p) {
        let chance = (f32(hash(hash(id) + stream) >> 9) + 0.5) * 0x1p-23f;
        let noise = -log(max(-log(chance), 0x1p-24f));
        draw = better(draw, vec2u(rank_of(logit - list.top + sampling.temperature * noise), id));
      }
    }
    chosen = best_of_all(draw, thread).y;
  }
  if thread == 0 { token[group.z] = select(NOT_FINITE, chosen, best.x > NEGATIVE_INFINITY && best.x < POSITIVE_INFINITY); }
}
