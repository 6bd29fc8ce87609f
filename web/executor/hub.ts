/** Finds a published GGUF file on the Hugging Face Hub, by the rules of webgguf/tools/hub.py. */

import { messageOf, WebggufError } from "./errors";

const HUB = "https://huggingface.co";
const HUB_NAME = /^(\w[\w.-]*\/\w[\w.-]*)(?::([\w.-]+))?$/;
const PREFERRED_TYPES = ["Q8_0", "Q4_K_M", "Q5_K_M", "Q4_0", "Q4_1", "Q6_K", "F16", "FP16", "BF16", "F32"];

/** The address of a model's bytes. `text` is a URL, the address of a file's page on the Hub, or `owner/repo[:TYPE]`. */
export async function locate(text: string, base: string, hub = HUB): Promise<string> {
  const [, repo, tag] = HUB_NAME.exec(text) ?? [];
  if (!repo || repo.endsWith(".gguf")) {
    if (!URL.canParse(text, base)) throw new WebggufError("Error", `${text} is neither a URL nor a Hub name`);
    const { href } = new URL(text, base);
    return href.startsWith(`${hub}/`) ? href.replace(/^(.+?\/\/[^/]+\/[^/]+\/[^/]+)\/blob\//, "$1/resolve/") : href;
  }
  const files = (await listFiles(hub, repo)).filter((file) => file.endsWith(".gguf") && !/mmproj/i.test(file));
  if (files.length === 0) {
    throw new WebggufError("Error", `${repo} has no GGUF files; \`webgguf convert\` makes one from safetensors`);
  }
  const file = choose(files, tag);
  if (!file) {
    const wanted = tag ? `for ${tag}` : "of a type that webgguf runs";
    throw new WebggufError("Error", `${repo} has no single file ${wanted}; its files are ${files.join(", ")}`);
  }
  return `${hub}/${repo}/resolve/main/${file.split("/").map(encodeURIComponent).join("/")}`;
}

async function listFiles(hub: string, repo: string): Promise<string[]> {
  const response = await fetch(`${hub}/api/models/${repo}`).catch((cause) => {
    throw new WebggufError("Error", `cannot reach the Hub: ${messageOf(cause)}`);
  });
  // To someone who is not signed in, the Hub answers 401 for a repo that does not exist.
  if ([401, 404].includes(response.status)) throw new WebggufError("Error", `no such public Hub repo: ${repo}`);
  if (!response.ok) throw new WebggufError("Error", `cannot list ${repo}: the Hub answered ${response.status}`);
  const { gated, siblings }: { gated?: string | false; siblings: { rfilename: string }[] } = await response.json();
  if (gated) throw new WebggufError("Error", `${repo} is gated: download it while signed in, then open the file`);
  return siblings.map(({ rfilename }) => rfilename);
}

/** A tag is the end of a file's name. So Q4_0 is not Q4_0_4_4, F16 is not BF16, and no tag is one part of many. */
function choose(files: string[], tag?: string): string | undefined {
  for (const ending of tag ? [tag.replace(/\.gguf$/, "")] : PREFERRED_TYPES) {
    const pattern = new RegExp(`(^|[-._/])${ending.replaceAll(".", "\\.")}\\.gguf$`, "i");
    const [shortest] = files.filter((file) => pattern.test(file)).sort((a, b) => a.length - b.length);
    if (shortest) return shortest;
  }
  return !tag && files.length === 1 ? files[0] : undefined;
}
