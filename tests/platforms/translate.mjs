// Reads [wgsl, shader model] pairs on standard input and writes each one's HLSL. Throws if it has no HLSL or MSL.
import { json } from "node:stream/consumers";
import { parseWgsl, validate, writeHlsl, writeMsl } from "naga-wasm";

const translated = (await json(process.stdin)).map(([source, shaderModel]) => {
  const module = parseWgsl(source);
  const info = validate(module);
  writeMsl(module, info, { langVersion: [2, 3] }); // macOS 11's, the oldest that the wheels allow
  return writeHlsl(module, info, { shaderModel });
});
console.log(JSON.stringify(translated));
