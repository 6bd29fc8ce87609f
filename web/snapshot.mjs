/**
 * Runs a script in Pyodide and writes the interpreter's memory, gzipped: `snapshot.mjs OUT [BASE]`.
 * Standard input is JSON: `files` to put on Python's path, and the `script`.
 */

import { readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path/posix";
import { json } from "node:stream/consumers";
import { gunzipSync, gzipSync } from "node:zlib";
import { loadPyodide } from "pyodide";

const [out, base] = process.argv.splice(2);
process.argv[1] = "python"; // it becomes sys.executable, and the snapshot must hold no path of this machine
process.on("uncaughtException", (error) => {
  console.error(error.message); // Node would quote Pyodide's source, which is one line of a megabyte
  process.exit(1);
});

const { files, script } = await json(process.stdin);
const python = await loadPyodide({ _makeSnapshot: true, _loadSnapshot: base && gunzipSync(readFileSync(base)) });
for (const [name, text] of Object.entries(files)) {
  const path = `${python._api.sitepackages}/${name}`;
  python.FS.mkdirTree(dirname(path));
  python.FS.writeFile(path, text);
}
python.runPython(script);
writeFileSync(out, gzipSync(python.makeMemorySnapshot()));
