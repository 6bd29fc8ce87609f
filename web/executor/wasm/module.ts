/** The builds of wasm/build.py. They lie inside the script, which may itself be run from a Blob. */

import plainShared from "../../../wasm/_built/plain-shared.wasm" with { type: "bytes" };
import plainSingle from "../../../wasm/_built/plain-single.wasm" with { type: "bytes" };
import relaxedShared from "../../../wasm/_built/relaxed-shared.wasm" with { type: "bytes" };
import relaxedSingle from "../../../wasm/_built/relaxed-single.wasm" with { type: "bytes" };
import { messageOf, WebggufError } from "../../errors";

export async function compileCore(shared: boolean, plainOnly: boolean) {
  const [plain, relaxed] = shared ? [plainShared, relaxedShared] : [plainSingle, relaxedSingle];
  const isRelaxed = !plainOnly && WebAssembly.validate(relaxed);
  try {
    return { module: await WebAssembly.compile(isRelaxed ? relaxed : plain), isRelaxed };
  } catch (cause) {
    throw new WebggufError("DeviceError", `this browser cannot run WebAssembly with SIMD: ${messageOf(cause)}`);
  }
}
