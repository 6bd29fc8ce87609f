import type { Instruction, Program } from "../program";

export const PREPARE = "prepare";
export const MAX_BUFFER_BYTES = 2 ** 32 - 2 ** 25; // the rest holds the module, the stacks, the code and padding

const MODULE_BYTES = 1 << 20; // as in wasm/build.py
const TEAM_BYTES = 1024;
const STACK_BYTES = 64 << 10;
const PAGE_BYTES = 64 << 10;
const ALIGNMENT = 128;

/** Where everything lies in the memory, which never grows. Addresses pass 2^31: no bit operators. */
export interface Layout {
  pages: number;
  team: number;
  stackTops: number[];
  buffers: number[];
  table: number;
  entries: Map<string, { address: number; words: Uint32Array<ArrayBuffer> }>;
}

export function layOut(program: Program<Instruction>, threads: number): Layout {
  let end = MODULE_BYTES;
  function take(size: number): number {
    const start = end;
    end += Math.ceil(size / ALIGNMENT) * ALIGNMENT;
    return start;
  }

  const entries: Layout["entries"] = new Map();
  for (const [name, steps] of Object.entries({ ...program.entries, [PREPARE]: program.prepare })) {
    const words = Uint32Array.from(steps.flatMap((step) => step.words));
    entries.set(name, { address: take(words.byteLength), words });
  }
  return {
    entries,
    team: take(TEAM_BYTES),
    stackTops: Array.from({ length: threads }, () => take(STACK_BYTES) + STACK_BYTES),
    table: take(4 * program.buffers.length),
    buffers: program.buffers.map(({ size }) => take(size)),
    pages: Math.ceil(end / PAGE_BYTES) + 1, // the core reads a little way ahead of the weights that it needs
  };
}
