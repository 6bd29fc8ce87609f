// A row's log-softmax at its token and at its best few. A workgroup owns a row, and thread t the tokens t,
// t + THREADS, ... Each offers its best, and only the thread that wins a place looks through its tokens again.

# include "rank.wgsl"
var<storage, read> logits: array<f32>;
var<storage, read> token: array<u32>;
var<storage, read_write> y: array<f32>;

const VOCABULARY = {{ widths.logits }}u;
const THREADS = {{ threads if caps.software else 256 }}u;
var<workgroup> offers: array<vec2u, THREADS>;  // (rank, token)
var<workgroup> sums: array<f32, THREADS>;

fn beats(a: vec2u, b: vec2u) -> bool { return a.x > b.x || (a.x == b.x && a.y < b.y); }

fn best_after(last: vec2u, start: u32, thread: u32) -> vec2u {
  var best = vec2u();
  for (var id = thread; id < VOCABULARY; id += THREADS) {
    let offer = vec2u(rank_of(logits[start + id]), id);
    if beats(last, offer) && beats(offer, best) { best = offer; }
  }
  return best;
}

fn best_offer() -> vec2u {
  workgroupBarrier();
  var best = vec2u();
  for (var other = 0u; other < THREADS; other++) { best = select(best, offers[other], beats(offers[other], best)); }
  workgroupBarrier();
  return best;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let start = group.z * VOCABULARY;
  let result = group.z * {{ widths.y }};
  offers[thread] = best_after(vec2u(0xffffffff, 0), start, thread);
  let top = logits[start + best_offer().y];
  var sum = 0.0;
  for (var id = thread; id < VOCABULARY; id += THREADS) { sum += exp(logits[start + id] - top); }
  sums[thread] = sum;
  workgroupBarrier();
  sum = 0;
  for (var other = 0u; other < THREADS; other++) { sum += sums[other]; }

  if thread == 0 { y[result] = logits[start + min(token[group.z], VOCABULARY - 1)] - top - log(sum); }
  for (var at = 1u; at < {{ widths.y }}; at += 2) {
    let best = best_offer();
    if thread == best.y % THREADS {
      y[result + at] = f32(best.y);
      y[result + at + 1] = logits[start + best.y] - top - log(sum);
      offers[thread] = best_after(best, start, thread);
    }
  }
}
