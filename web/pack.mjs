/** Fills dist/ for `npm pack` with the built assets that the JavaScript API needs. */

import { cpSync, rmSync } from "node:fs";
import { basename } from "node:path";

const NOT_THE_APIS = /^(demo\.|headless\.|host\.js|index\.html|service-worker\.js|notebooks)/;

rmSync("dist", { recursive: true, force: true });
cpSync("../py_runtime/webgguf/_assets", "dist", {
  recursive: true,
  filter: (path) => !NOT_THE_APIS.test(basename(path)),
});
