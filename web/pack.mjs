/** Fills dist/ for `npm pack` with the built assets that the JavaScript API needs. */

import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";

const ASSETS = "../py_runtime/webgguf/_assets";

rmSync("dist", { recursive: true, force: true });
cpSync(`${ASSETS}/licenses.txt`, "dist/licenses.txt");
for (const name of ["worker.js", "xgrammar.js", "python.snapshot", "pyodide"]) {
  cpSync(`${ASSETS}/${name}`, `dist/webgguf/${name}`, { recursive: true, filter: (path) => !path.endsWith(".mjs") });
}
// This is both a relative URL and the name of one of the package's exports. Vite 7's dev server needs the second,
// because it moves webgguf.js away from the other files.
const client = readFileSync(`${ASSETS}/webgguf.js`, "utf-8");
writeFileSync("dist/webgguf.js", client.replace('new URL("./worker.js"', 'new URL("webgguf/worker.js"'));
