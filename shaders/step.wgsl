// The records of step.py.
struct Row { token: u32, position: u32, cell: u32, done: u32 }
struct Sampling {
  temperature: f32, top_k: u32, top_p: f32, min_p: f32, penalty: f32, seed_low: u32, seed_high: u32, stop_at_end: u32,
}
const NOT_FINITE = 0xffffffffu;
