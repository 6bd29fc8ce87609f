import type { loadPyodide, PyodideAPI, PyodideConfig } from "pyodide";

// Each file has a literal URL of its own, which a bundler can follow and rename.
const LOADER = new URL("./pyodide/pyodide.mjs", import.meta.url).href;
const RUNTIME = new URL("./pyodide/pyodide.asm.mjs", import.meta.url).href;
const WASM = new URL("./pyodide/pyodide.asm.wasm", import.meta.url).href;
const STANDARD_LIBRARY = new URL("./pyodide/python_stdlib.zip", import.meta.url).href;
const LOCK_FILE = new URL("./pyodide/pyodide-lock.json", import.meta.url).href;
const SNAPSHOT = new URL("./python.snapshot", import.meta.url).href;

/** Restores the Python that web/snapshot.py booted, in which webgguf is imported already. */
export async function bootPython(): Promise<PyodideAPI> {
  const snapshot = fetchSnapshot();
  const [loader, runtime]: [{ loadPyodide: typeof loadPyodide }, { default: PyodideConfig["createPyodideModule"] }] =
    await Promise.all([import(/* @vite-ignore */ LOADER), import(/* @vite-ignore */ RUNTIME)]);
  return loader.loadPyodide({
    indexURL: `${WASM}#`, // Pyodide appends the file's usual name, which the fragment swallows
    stdLibURL: STANDARD_LIBRARY,
    lockFileURL: LOCK_FILE,
    createPyodideModule: runtime.default,
    _loadSnapshot: snapshot,
  });
}

async function fetchSnapshot(): Promise<ArrayBuffer> {
  const response = await fetch(SNAPSHOT);
  if (!response.ok || !response.body) throw new Error(`cannot fetch ${SNAPSHOT}: HTTP ${response.status}`);
  return new Response(response.body.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}
