import { stampOf } from "../sources/http";
import { partUrls } from "../sources/parts";
import { wholeCopies } from "./entries";

export const REVALIDATE_MS = 3000; // after this, a silent server is taken for an absent one

/** A model's cached files, if they are whole and the server does not vouch for them. A load has then passed them by. */
export async function supersededCopy(url: string): Promise<File[] | undefined> {
  const files: File[] = [];
  let superseded = false;
  for (const part of partUrls(url)) {
    const [copy] = await wholeCopies(part);
    if (!copy) return undefined;
    files.push(new File([copy.file], copy.entry.name));
    superseded ||= copy.entry.stamp !== (await stampOf(part, AbortSignal.timeout(REVALIDATE_MS)).catch(() => null));
  }
  return superseded ? files : undefined;
}
