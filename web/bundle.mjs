/** Bundles the TypeScript into the folder that build.py names. */

import { build } from "esbuild";

await build({
  entryPoints: {
    webgguf: "client/index.ts",
    worker: "worker/main.ts",
    host: "worker/host.ts",
    demo: "demo/main.ts",
    headless: "headless/main.ts",
  },
  outdir: process.argv[2],
  bundle: true,
  format: "esm",
  target: "es2023",
});
