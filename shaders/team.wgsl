// For kernels in which LANES neighbouring threads of THREADS share their outputs.
# if caps.subgroup_min < lanes
var<workgroup> partial: array<vec4f, THREADS>;
# endif

// Gives every thread its team's total. `together` threads share a subgroup; any more meet in shared memory.
fn team_sum(own: vec4f, thread: u32, together: u32) -> vec4f {
  var sum = own;
  # if caps.subgroup_min
  #   for distance in (1, 2, 4, 8, 16) if distance < lanes
  if together > {{ distance }} { sum += subgroupShuffleXor(sum, {{ distance }}u); }
  #   endfor
  # endif
  # if caps.subgroup_min < lanes
  if together < LANES {
    partial[thread] = sum;
    workgroupBarrier();
    sum = vec4f();
    for (var lane = 0u; lane < LANES; lane += together) { sum += partial[thread / LANES * LANES + lane]; }
    workgroupBarrier();
  }
  # endif
  return sum;
}
