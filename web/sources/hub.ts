/** Finds a published GGUF file on the Hugging Face Hub, by the rules of webgguf/sources/listing.py. */

import { messageOf, WebggufError } from "../errors";
import { nameOf } from "./http";
import { isProjectorName, partNames, unsplitName } from "./parts";
import { refusal, retrying, unlessStalled } from "./retry";

const HUB = "https://huggingface.co";
const HUB_NAME = /^(\w[\w.-]*\/\w[\w.-]*)(?::([\w.-]+))?$/;
const REPO_FILE = /^\/([^/]+\/[^/]+)\/(?:blob|resolve)\/([^/]+)\//;
const PREFERRED_TYPES = ["Q8_0", "Q4_K_M", "Q5_K_M", "Q4_0", "Q4_1", "Q6_K", "F16", "FP16", "BF16", "F32"];
const LAST_RESORTS = [/iq3_/i, /q2_[0sxm]/i, /q1_/i]; // the smallest types lose the most, so they come last
const UNSUPPORTED_TYPE = /(q4_0|iq4_nl)_[48]_[48]|f8_e4m3/i;
const SIDECAR = /(imatrix|mtp-|dflash-|eagle3-|dspark-)[^/]*$/;

export function isHubName(text: string): boolean {
  return HUB_NAME.exec(text)?.[1]?.endsWith(".gguf") === false;
}

/** The address of a model's bytes. `text` is a URL, the address of a file's page on the Hub, or `owner/repo[:TYPE]`. */
export async function locate(text: string, base: string, hub = HUB): Promise<string> {
  const [, repo, tag] = HUB_NAME.exec(text) ?? [];
  if (!repo || !isHubName(text)) {
    if (!URL.canParse(text, base)) throw new WebggufError("Error", `${text} is neither a URL nor a Hub name`);
    const { href } = new URL(text, base);
    return href.startsWith(`${hub}/`) ? href.replace(/^(.+?\/\/[^/]+\/[^/]+\/[^/]+)\/blob\//, "$1/resolve/") : href;
  }
  const files = modelsAmong(await retrying(() => listFiles(hub, repo)));
  if (files.length === 0) {
    throw new WebggufError("Error", `${repo} has no GGUF files; \`webgguf convert\` makes one from safetensors`);
  }
  const file = choose(files, tag);
  if (!file) {
    const wanted = tag ? `for ${tag}` : "of a type that webgguf runs";
    throw new WebggufError("Error", `${repo} has no single file ${wanted}; its files are ${files.join(", ")}`);
  }
  const missing = partNames(file).find((part) => !files.includes(part));
  if (missing) throw new WebggufError("Error", `${repo} lacks ${missing}, a part of the model`);
  return `${hub}/${repo}/resolve/main/${encodePath(file)}`;
}

/**
 * The URL of each file in the repo that a Hub name, or the address of a file on the Hub, is of. Any other address has
 * none. Given `known` URLs, it looks among those and does not ask the Hub.
 */
export async function repoFiles(address: string, known?: string[], hub = HUB): Promise<Record<string, string>> {
  const inRepo = address.startsWith(`${hub}/`) ? REPO_FILE.exec(address.slice(hub.length)) : null;
  const [, repo, revision = "main"] = inRepo ?? (isHubName(address) ? address.match(/^([^:]+)/) : null) ?? [];
  if (!repo) return {};
  const folder = `${hub}/${repo}/resolve/${revision}/`;
  if (known) {
    const own = known.filter((url) => url.startsWith(folder));
    return Object.fromEntries(own.map((url) => [nameOf(url), url]));
  }
  const files = await retrying(() => listFiles(hub, repo, revision));
  return Object.fromEntries(files.map((file) => [file, folder + encodePath(file)]));
}

function encodePath(file: string): string {
  return file.split("/").map(encodeURIComponent).join("/");
}

async function listFiles(hub: string, repo: string, revision = "main"): Promise<string[]> {
  const url = `${hub}/api/models/${repo}${revision === "main" ? "" : `/revision/${revision}`}`;
  const response = await unlessStalled(fetch(url)).catch((cause) => {
    throw new WebggufError("Error", `cannot reach the Hub: ${messageOf(cause)}`);
  });
  // To someone who is not signed in, the Hub answers 401 for a repo that does not exist.
  if ([401, 404].includes(response.status)) throw new WebggufError("Error", `no such public Hub repo: ${repo}`);
  if (!response.ok) throw refusal(response, `cannot list ${repo}: the Hub answered ${response.status}`);
  const { gated, siblings }: { gated?: string | false; siblings: { rfilename: string }[] } = await response.json();
  if (gated) throw new WebggufError("Error", `${repo} is gated: download it while signed in, then open the file`);
  return siblings.map(({ rfilename }) => rfilename);
}

/** Where every name looks like an importance matrix's or a drafter's, the header is left to decide. */
function modelsAmong(files: string[]): string[] {
  const candidates = files.filter((file) => file.endsWith(".gguf") && !isProjectorName(file));
  const models = candidates.filter((file) => !SIDECAR.test(file));
  return models.length > 0 ? models : candidates;
}

/** A tag is the end of a file's name, with or without a part's number. So Q4_0 is not Q4_0_4_4, nor F16 BF16. */
function choose(files: string[], tag?: string): string | undefined {
  const shortestFirst = files.toSorted((a, b) => a.length - b.length);
  for (const ending of tag ? [tag.replace(/\.gguf$/, "")] : PREFERRED_TYPES) {
    const pattern = new RegExp(`(^|[-._/])${ending.replaceAll(".", "\\.")}\\.gguf$`, "i");
    const found = shortestFirst.find((file) => pattern.test(file) || pattern.test(unsplitName(file)));
    if (found) return found;
  }
  if (tag) return undefined;
  const loss = (file: string) => LAST_RESORTS.findIndex((name) => name.test(file));
  return files.filter((file) => !UNSUPPORTED_TYPE.test(file)).toSorted((a, b) => loss(a) - loss(b))[0];
}
