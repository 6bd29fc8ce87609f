/** The JSON form of webgguf/program.py, which says what each field means. */

export interface Caps {
  backend: string;
  adapter: string;
  software: boolean;
  f16: boolean;
  subgroup_min: number;
  packed_dot?: boolean;
  matrix_side?: number;
  matrix_subgroup?: number;
  max_binding_bytes: number;
  max_shared_bytes: number;
  language?: string;
  gpu?: boolean;
  prefill_rows?: number;
  max_total_bytes?: number;
  threads?: number;
  reason?: string;
}

export interface Plane {
  start: number;
  size: number;
  offset: number;
}

export interface Upload {
  file_offset: number;
  blocks: number;
  block_bytes: number;
  buffer: number;
  planes: Plane[];
}

export interface Kernel {
  name: string;
  source: string;
  writes: boolean[];
}

export interface Dispatch {
  kernel: number;
  buffers: number[];
  x: number;
  y: number;
  rows_per_group: number;
}

export interface Instruction {
  words: number[];
}

export interface Program<Step = Dispatch> {
  buffers: { name: string; size: number }[];
  uploads: Upload[];
  constants: { buffer: number; offset: number; words: number[] }[];
  kernels: Kernel[];
  entries: Record<string, Step[]>;
  prepare: Instruction[];
  deferred: string[];
  upcoming: string[];
  submit_limits: Record<string, number>;
}

export type Progress = (done: number, total: number) => void;

/** The parts of a Program refer to each other by index. */
export function at<T>(items: readonly T[], index: number): T {
  const item = items[index];
  if (item === undefined) throw new RangeError(`the Program has no item ${index} in a list of ${items.length}`);
  return item;
}
