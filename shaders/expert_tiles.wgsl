// Sorts a batch's products by expert, into tiles that each need one matrix. A tile is its expert and then the numbers
// of its products; NONE fills the rest. The order within an expert varies, and changes no result.
// The grid's depth only says how many rows are live, and one workgroup does the work.

var<storage, read> ids: array<u32>;
var<storage, read_write> tiles: array<u32>;

const THREADS = 256u;
const EXPERTS = {{ experts }}u;
const TOKENS = {{ tokens }}u;
const NONE = 0xffffffffu;
var<workgroup> counts: array<atomic<u32>, EXPERTS>;

@compute @workgroup_size(THREADS)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) groups: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  if group.z > 0 { return; }
  let products = groups.z * {{ products }};
  for (var i = thread; i < {{ tiles }} * (1 + TOKENS); i += THREADS) { tiles[i] = NONE; }
  for (var i = thread; i < EXPERTS; i += THREADS) { atomicStore(&counts[i], 0u); }
  storageBarrier();
  workgroupBarrier();
  for (var i = thread; i < products; i += THREADS) { atomicAdd(&counts[ids[i]], 1u); }
  workgroupBarrier();
  if thread == 0 {
    var start = 0u;
    for (var i = 0u; i < EXPERTS; i++) { start += (atomicExchange(&counts[i], start) + TOKENS - 1) / TOKENS * TOKENS; }
  }
  workgroupBarrier();
  for (var i = thread; i < products; i += THREADS) {
    let place = atomicAdd(&counts[ids[i]], 1u);
    let tile = place / TOKENS * (1 + TOKENS);
    tiles[tile + 1 + place % TOKENS] = i;
    if place % TOKENS == 0 { tiles[tile] = ids[i]; }
  }
}
