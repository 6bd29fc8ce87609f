// Lists a token's best blocks without sorting. A workgroup owns a token, and a thread a run of its blocks. The rank of
// the k-th best is found bit by bit, and then each thread writes its share where those before it leave off.

# include "step.wgsl"
# include "rank.wgsl"
# if "scores" in widths
var<storage, read> scores: array<f32>;
# endif
var<storage, read> batch: array<Row>;
var<storage, read_write> y: array<u32>;

const THREADS = {{ threads if caps.software else 256 }}u;
const K = {{ widths.y - 1 }}u;
var<workgroup> reaching: array<atomic<u32>, 32>;  // how many blocks reach the bar that each bit was tried with
var<workgroup> tallies: array<vec2u, THREADS>;  // a thread's blocks above the bar, and on it

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = batch[group.z];
  let blocks = (row.position + 1) / {{ ratio }};
  let origin = row.cell / {{ context }} * {{ context // ratio }};
  let list = group.z * (1 + K) + 1;
  if thread == 0 { y[list - 1] = min(blocks, K); }
  if {{ "blocks <= K" if "scores" in widths else "true" }} {
    for (var block = thread; block < min(blocks, K); block += THREADS) { y[list + block] = origin + block; }
    return;
  }
  # if "scores" in widths

  let start = group.z * {{ widths.scores }};
  let run = (blocks + THREADS - 1) / THREADS;
  let end = min(blocks, (thread + 1) * run);
  if thread < 32 { atomicStore(&reaching[thread], 0u); }
  workgroupBarrier();
  var bar = 0u;
  for (var bit = 0u; bit < 32; bit++) {
    let tried = bar | (0x80000000u >> bit);
    var count = 0u;
    for (var block = thread * run; block < end; block++) { count += u32(rank_of(scores[start + block]) >= tried); }
    if count > 0 { atomicAdd(&reaching[bit], count); }
    workgroupBarrier();
    bar = select(bar, tried, atomicLoad(&reaching[bit]) >= K);
  }

  var tally = vec2u();
  for (var block = thread * run; block < end; block++) {
    let rank = rank_of(scores[start + block]);
    tally += vec2u(u32(rank > bar), u32(rank == bar));
  }
  tallies[thread] = tally;
  workgroupBarrier();
  var before = vec2u();
  var ties = K;  // that there is room for
  for (var other = 0u; other < THREADS; other++) {
    before += select(vec2u(), tallies[other], other < thread);
    ties -= tallies[other].x;
  }
  for (var block = thread * run; block < end; block++) {
    let rank = rank_of(scores[start + block]);
    if rank > bar || (rank == bar && before.y < ties) { y[list + before.x + min(before.y, ties)] = origin + block; }
    before += vec2u(u32(rank > bar), u32(rank == bar));
  }
  # endif
}
