/** What people type or paste to name a model. */

import { wholeModels } from "../cache/entries";
import { nameOf } from "../sources/http";
import { isHubName, locate } from "../sources/hub";
import { isProjectorName } from "../sources/parts";

export const HUB = "https://huggingface.co";
const HUB_HOST = /^(https?:\/\/)?(www\.)?(hf\.co|huggingface\.co)\//i;
const REPO_PAGE = /^([^/]+\/[^/]+)(\/tree\/main)?\/?$/;
const REPO_FILE = /^(\w[\w.-]*\/\w[\w.-]*)\/(?:(?:blob|resolve)\/([^/]+)\/)?(.+\.gguf(?:\?.*)?)$/i;

export async function urlOf(typed: string, hub = HUB): Promise<string> {
  const onHub = HUB_HOST.test(typed);
  const text = onHub ? typed.replace(HUB_HOST, "").replace(REPO_PAGE, "$1") : typed;
  const [, repo, revision = "main", file] = REPO_FILE.exec(text) ?? [];
  if (file && (onHub || !(await isOnThisSite(text)))) return new URL(`${hub}/${repo}/resolve/${revision}/${file}`).href;
  if (!isHubName(text)) return locate(onHub ? `${hub}/${text}` : text, location.href, hub);
  try {
    return await locate(text, location.href, hub);
  } catch (error) {
    const kept = await keptAs(text, hub);
    if (!kept) throw error;
    return kept;
  }
}

async function isOnThisSite(path: string): Promise<boolean> {
  const { href } = new URL(path, location.href);
  if ((await wholeModels()).includes(href)) return true;
  const response = await fetch(href, { method: "HEAD" }).catch(() => undefined);
  return Boolean(response?.ok && !response.headers.get("Content-Type")?.startsWith("text/html"));
}

/** The cached model that a Hub name stands for, for when the Hub cannot say. */
async function keptAs(name: string, hub: string): Promise<string | undefined> {
  const [repo, tag = ""] = name.toLowerCase().split(":");
  const ending = new RegExp(tag && `[-._/]${tag.replaceAll(".", "\\.")}(-\\d+-of-\\d+)?(\\.gguf)?$`, "i");
  const folder = `${hub.toLowerCase()}/${repo}/resolve/`;
  const models = (await wholeModels()).filter((url) => !isProjectorName(nameOf(url)));
  return models.find((url) => url.toLowerCase().startsWith(folder) && ending.test(url));
}
