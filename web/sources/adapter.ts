/** Finds and fetches the files of a LoRA adapter. They are small, so each is taken whole. */

import { messageOf, WebggufError } from "../errors";
import { nameOf } from "./http";
import { isHubName, locate, repoFiles } from "./hub";

const WEIGHTS = "adapter_model.safetensors";
const CONFIG = "adapter_config.json";
const CACHE = "webgguf-adapters-v1";
const MAX_BYTES = 1 << 30;

/** One GGUF file, or peft's weights and then its config. */
export async function adapterFiles(
  source: string | Blob | Blob[],
  base: string,
  cache: boolean,
  hub?: string,
): Promise<Blob[]> {
  if (typeof source !== "string") return among([source].flat());
  const kept = cache ? await globalThis.caches?.open(CACHE).catch(() => undefined) : undefined;
  const key = `https://webgguf.invalid/${encodeURIComponent(isHubName(source) ? source : new URL(source, base).href)}`;
  try {
    const files = await Promise.all((await urlsOf(source, base, hub)).map(download));
    const form = new FormData();
    for (const file of files) form.append("file", file);
    await kept?.put(key, new Response(form)).catch(() => {}); // storage may be full
    return files;
  } catch (error) {
    const copy = await kept?.match(key); // for a page that is offline
    if (!copy) throw error;
    return (await copy.formData()).getAll("file") as File[];
  }
}

function among(files: Blob[]): Blob[] {
  const ending = (text: string) => files.filter((file) => (file as File).name?.endsWith(text));
  const [weights] = [...ending(WEIGHTS), ...ending(".safetensors")];
  const [config] = [...ending(CONFIG), ...ending(".json")];
  if (weights && config) return [weights, config];
  if (files.length === 1 && !weights && !config) return files;
  throw new WebggufError("Error", `an adapter is one GGUF file, or both ${WEIGHTS} and ${CONFIG}`);
}

async function urlsOf(source: string, base: string, hub?: string): Promise<string[]> {
  if (isHubName(source) && !source.includes(":")) {
    const { [WEIGHTS]: weights, [CONFIG]: config } = await repoFiles(source, undefined, hub);
    if (weights && config) return [weights, config];
  }
  const url = await locate(source, base, hub);
  const isPeft = ["/", WEIGHTS, CONFIG].some((end) => new URL(url).pathname.endsWith(end));
  return isPeft ? [WEIGHTS, CONFIG].map((name) => new URL(name, url).href) : [url];
}

async function download(url: string): Promise<File> {
  const failed = (why: string) => new WebggufError("Error", `cannot download ${url.split("?")[0]}: ${why}`);
  try {
    const response = await fetch(url, { cache: "no-cache" });
    if (!response.ok) throw failed(`the server answered ${response.status}`);
    if (Number(response.headers.get("Content-Length")) > MAX_BYTES) {
      await response.body?.cancel();
      throw failed("it is over 1 GiB, which is too large for an adapter");
    }
    return new File([await response.blob()], nameOf(url));
  } catch (error) {
    throw error instanceof WebggufError ? error : failed(messageOf(error));
  }
}
