/** Fills dist/ for `npm pack` with the built assets that the JavaScript API needs. */

import { cpSync, rmSync } from "node:fs";

rmSync("dist", { recursive: true, force: true });
for (const name of ["webgguf.js", "worker.js", "xgrammar.js", "python.snapshot", "pyodide", "licenses.txt"]) {
  cpSync(`../py_runtime/webgguf/_assets/${name}`, `dist/${name}`, {
    recursive: true,
    filter: (path) => !path.endsWith(".mjs"),
  });
}
