/** Moves version 1's chats and settings out of localStorage. What it cannot read is left where it is. */

import { parseFields, readVersion1Chat } from "./exchange";
import type { Store } from "./store";

const CHAT_PREFIX = "webgguf/chat/";
const SETTINGS_KEY = "webgguf/settings";

export async function migrate(store: Store): Promise<void> {
  const texts = Object.entries<string>(localStorage);
  const chats = texts.flatMap(([key, text]) => {
    const chat = key.startsWith(CHAT_PREFIX) && readVersion1Chat(parseFields(text));
    return chat ? [{ key, text, chat }] : [];
  });
  if (chats.length > 0) await store.merge(chats.map(({ chat }) => chat));
  for (const { key, text } of chats) removeIfUnchanged(key, text);

  const text = localStorage.getItem(SETTINGS_KEY);
  const { version, ...settings } = parseFields(text);
  if (version !== 1) return;
  await store.changeSettings(settings as Record<string, string | number>);
  removeIfUnchanged(SETTINGS_KEY, text);
}

/** A tab that still runs the older page may have written since. That is merged at the next start. */
function removeIfUnchanged(key: string, text: string | null): void {
  if (localStorage.getItem(key) === text) localStorage.removeItem(key);
}
