import type { loadPyodide, PyodideAPI } from "pyodide";
import { host } from "./host";

/** Boots the Pyodide that lies beside the worker's script, with the webgguf package installed. */
export async function bootPython(): Promise<PyodideAPI> {
  const [python, packages] = await Promise.all([startPyodide(), fetchPackages()]);
  python.unpackArchive(packages, "zip", { extractDir: "/packages" });
  python.registerJsModule("webgguf_host", host);
  // The file system dies with the worker, so writing bytecode to it would only cost time.
  python.runPython("import sys; sys.path.insert(0, '/packages'); sys.dont_write_bytecode = True");
  return python;
}

async function startPyodide(): Promise<PyodideAPI> {
  const indexURL = new URL("pyodide/", import.meta.url).href;
  const loader: { loadPyodide: typeof loadPyodide } = await import(`${indexURL}pyodide.mjs`);
  return loader.loadPyodide({ indexURL });
}

async function fetchPackages(): Promise<ArrayBuffer> {
  const response = await fetch(new URL("packages.zip", import.meta.url));
  if (!response.ok) throw new Error(`cannot fetch ${response.url}: HTTP ${response.status}`);
  return response.arrayBuffer();
}
