// Widens an f16 as the decoders would rather do, to see whether a subnormal one survives.

var<storage, read_write> result: array<u32>;

@compute @workgroup_size(1)
fn main() { result[0] = bitcast<u32>(unpack2x16float(result[0]).x); }
