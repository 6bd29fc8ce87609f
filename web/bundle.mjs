/** Bundles the TypeScript into the folder that build.py names, which holds the site's other files already. */

import { createHash } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";

const outdir = process.argv[2];
const common = { outdir, bundle: true, format: "esm", target: "es2023" };
const NOT_THE_PAGES = /^(conformance|headless\.|host\.js|service-worker\.js|licenses\.txt|notebooks)|\.mjs$/;

await build({
  ...common,
  entryPoints: {
    webgguf: "client/index.ts",
    worker: "worker/main.ts",
    host: "worker/host.ts",
    demo: "demo/main.ts",
    headless: "headless/main.ts",
    conformance: "conformance/main.ts",
    "conformance-worker": "conformance/worker.ts",
  },
});
await build({ ...common, entryPoints: ["demo/demo.css"] });
await build({
  ...common,
  minify: true,
  entryPoints: [
    { in: "demo/extras/highlight.ts", out: "highlight" },
    { in: "demo/extras/maths.ts", out: "maths" },
    { in: "katex/dist/katex.css", out: "maths" },
    // As .js, because some hosts have no type for .mjs.
    { in: "demo/extras/pdf.ts", out: "pdf" },
    { in: "pdfjs-dist/legacy/build/pdf.worker.mjs", out: "pdf-worker" },
  ],
  // Every browser that runs the page takes the first of a font's three formats.
  loader: { ".woff2": "file", ".woff": "empty", ".ttf": "empty" },
  assetNames: "fonts/[name]",
});
// The character maps of CJK fonts as one module, so that keeping the site is not 168 more requests.
const CMAPS = "node_modules/pdfjs-dist/cmaps";
const cmaps = readdirSync(CMAPS).filter((file) => file.endsWith(".bcmap"));
await build({
  ...common,
  outdir: undefined,
  outfile: join(outdir, "pdf-cmaps.js"),
  minify: true,
  stdin: {
    contents: cmaps.map((file) => `export { default as "${file}" } from "./${file}";`).join(""),
    resolveDir: CMAPS,
  },
  loader: { ".bcmap": "binary" },
});
await build({
  ...common,
  entryPoints: ["grammar/xgrammar.ts"],
  // What its wrapper would find in Node, or on a notebook's page with RequireJS.
  external: ["module", "url"],
  define: { define: "undefined", exports: "undefined" },
  logOverride: { "commonjs-variable-in-esm": "silent" },
});

// The hash makes the service worker differ whenever any file does, which is how a browser learns of a new version.
const files = readdirSync(outdir, { recursive: true })
  .filter((file) => !NOT_THE_PAGES.test(file) && statSync(join(outdir, file)).isFile())
  .map((file) => file.replaceAll("\\", "/"))
  .sort();
const hash = files.reduce((sum, file) => sum.update(readFileSync(join(outdir, file))), createHash("sha256"));
await build({
  ...common,
  format: "iife",
  entryPoints: ["offline/service-worker.ts"],
  define: { SITE: JSON.stringify({ files, hash: hash.digest("hex").slice(0, 16) }) },
});
