/** What the model has read of each chat, which is saved so that a reload does not read it again. */

import { cachedPrompts, deleteCachedPrompts, promptFolders } from "../../cache/prompts";

const PREFIX = "chat-"; // the origin may have other users of `promptCache`

export function stateName(chat = ""): string {
  return PREFIX + chat;
}

/** In bytes. */
export async function sizeOfStates(): Promise<number> {
  const saved = await cachedPrompts().catch(() => []); // a private window may have no file system
  return saved.filter(({ name }) => name.startsWith(PREFIX)).reduce((sum, { size }) => sum + size, 0);
}

/** What cannot be deleted now is deleted when the page next opens. */
export async function deleteState(chat: string): Promise<void> {
  await deleteCachedPrompts(stateName(chat)).catch(() => {});
}

/** `kept` is asked after the states are listed, so that a chat that another tab has just begun is among them. */
export async function deleteStates(kept: () => Promise<{ id: string }[]> = async () => []): Promise<void> {
  const names = (await promptFolders().catch(() => [])).map(({ name }) => decodeURIComponent(name));
  const chats = names.filter((name) => name.startsWith(PREFIX)).map((name) => name.slice(PREFIX.length));
  if (chats.length === 0) return;
  const keep = new Set((await kept()).map(({ id }) => id));
  for (const chat of chats) if (!keep.has(chat)) await deleteState(chat);
}
