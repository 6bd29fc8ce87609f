import type { loadPyodide, PyodideAPI, PyodideConfig } from "pyodide";
import { StreamCursor } from "../sources/source";

type CreateModule = NonNullable<PyodideConfig["createPyodideModule"]>;

/** The private parts of Pyodide's Emscripten module that `adaptRestore` needs. */
interface Internals {
  HEAP32: Int32Array;
  growMemory(bytes: number): 1 | undefined;
  __PyRuntime: number;
  __PyEM_EMSCRIPTEN_TRAMPOLINE_OFFSET: number;
  API: { restoreSnapshot(snapshot: Uint8Array): unknown };
}

// Each file has a literal URL of its own, which a bundler can follow and rename.
const LOADER = new URL("./pyodide/pyodide.js", import.meta.url).href;
const RUNTIME = new URL("./pyodide/pyodide.asm.js", import.meta.url).href;
const WASM = new URL("./pyodide/pyodide.asm.wasm", import.meta.url).href;
const STANDARD_LIBRARY = new URL("./pyodide/python_stdlib.zip", import.meta.url).href;
const LOCK_FILE = new URL("./pyodide/pyodide-lock.json", import.meta.url).href;
const SNAPSHOT = new URL("./python.snapshot", import.meta.url).href;

/** Restores the Python that web/snapshot.py booted, in which webgguf is imported already. */
export async function bootPython(): Promise<PyodideAPI> {
  // webpack makes the worker a classic one, which Pyodide refuses if this works. Dynamic imports serve it as well.
  Object.assign(self, { importScripts: undefined });
  const snapshot = fetchSnapshot();
  const [loader, runtime]: [{ loadPyodide: typeof loadPyodide }, { default: CreateModule }] = await Promise.all([
    import(/* @vite-ignore */ /* webpackIgnore: true */ LOADER),
    import(/* @vite-ignore */ /* webpackIgnore: true */ RUNTIME),
  ]);
  return loader.loadPyodide({
    indexURL: `${WASM}#`, // Pyodide appends the file's usual name, which the fragment swallows
    stdLibURL: STANDARD_LIBRARY,
    lockFileURL: LOCK_FILE,
    // Pyodide starts to compile once it knows the snapshot's size, and reads it only when it has its module.
    _loadSnapshot: snapshot.then(({ memory }) => memory),
    createPyodideModule: async (settings) => {
      const [module] = await Promise.all([runtime.default(settings), (await snapshot).filled]);
      return adaptRestore(module);
    },
  });
}

/**
 * CPython calls C functions through a trampoline that it picks for the engine at start-up. The snapshot holds Node's
 * pick, which WebKit does not have. And Pyodide does not grow its memory for a snapshot that is larger.
 */
function adaptRestore<Module>(module: Module): Module {
  const internals = module as Internals;
  const { HEAP32, __PyRuntime, __PyEM_EMSCRIPTEN_TRAMPOLINE_OFFSET, API } = internals;
  const word = (__PyRuntime + Number(HEAP32[__PyEM_EMSCRIPTEN_TRAMPOLINE_OFFSET / 4])) / 4;
  const own = HEAP32.slice(word, word + 1);
  const { restoreSnapshot } = API;
  API.restoreSnapshot = (snapshot) => {
    const fits = snapshot.length <= internals.HEAP32.byteLength || internals.growMemory(snapshot.length);
    if (!fits) throw new Error("it ran out of memory while starting Python");
    const config = restoreSnapshot(snapshot);
    internals.HEAP32.set(own, word); // growing replaces the view
    return config;
  };
  return module;
}

async function fetchSnapshot(): Promise<{ memory: Uint8Array; filled: Promise<void> }> {
  const response = await fetch(SNAPSHOT);
  if (!response.ok) throw new Error(`cannot fetch ${SNAPSHOT}: HTTP ${response.status}`);
  const packed = new Uint8Array(await response.arrayBuffer());
  if (packed[0] !== 0x1f || packed[1] !== 0x8b) throw new Error(`${SNAPSHOT} is not a gzip file`);
  const size = new DataView(packed.buffer).getUint32(packed.length - 4, true); // gzip ends with it
  const memory = new Uint8Array(size);
  return { memory, filled: inflate(packed, memory) };
}

/** In pieces, between which the worker can pass Pyodide's code on to the compiler's threads. */
async function inflate(packed: Uint8Array<ArrayBuffer>, into: Uint8Array): Promise<void> {
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const cursor = new StreamCursor(stream, 0, false);
  await cursor.readInto(0, into);
  await cursor.finish();
}
