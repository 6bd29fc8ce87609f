/** Chats in localStorage and in exported files. docs/storage.md describes the format. */

const VERSION = 1;
const KEY_PREFIX = "webgguf/chat/"; // a key each, so that two tabs never overwrite each other's chats

export interface Turn {
  role: "user" | "assistant";
  content: string;
  notice?: string;
}

export interface Chat {
  version: typeof VERSION;
  id: string;
  /** Milliseconds since 1970. */
  updated: number;
  messages: Turn[];
}

export function newChat(): Chat {
  return { version: VERSION, id: crypto.getRandomValues(new Uint32Array(2)).join("-"), updated: 0, messages: [] };
}

/** Newest first. One that this version cannot read is left where it is. */
export function storedChats(): Chat[] {
  return Object.keys(localStorage)
    .filter((key) => key.startsWith(KEY_PREFIX))
    .map((key) => parsed(localStorage.getItem(key)))
    .filter(isChat)
    .sort((a, b) => b.updated - a.updated);
}

export function storeChat(chat: Chat): void {
  localStorage.setItem(KEY_PREFIX + chat.id, JSON.stringify(chat));
}

export function deleteChat({ id }: Chat): void {
  localStorage.removeItem(KEY_PREFIX + id);
}

export function exportChats(chats: Chat[]): Blob {
  return new Blob([JSON.stringify({ version: VERSION, chats }, null, 2)], { type: "application/json" });
}

/** Adds a file's chats. It never replaces a chat with an older copy. */
export async function importChats(file: File): Promise<void> {
  const { version, chats } = (parsed(await file.text()) ?? {}) as { version?: number; chats?: unknown };
  if (version && version > VERSION) throw new Error(`${file.name} was written by a newer webgguf`);
  if (!Array.isArray(chats) || !chats.every(isChat))
    throw new Error(`${file.name} is not an export of webgguf's chats`);
  const updated = new Map(storedChats().map((chat) => [chat.id, chat.updated]));
  for (const chat of chats) if (chat.updated > (updated.get(chat.id) ?? -1)) storeChat(chat);
}

export function parsed(json: string | null): unknown {
  try {
    return JSON.parse(json ?? "null");
  } catch {
    return null;
  }
}

function isChat(value: unknown): value is Chat {
  const { version, id, updated, messages } = (value ?? {}) as Partial<Chat>;
  const isTurn = (turn?: Turn) =>
    (turn?.role === "user" || turn?.role === "assistant") && typeof turn.content === "string";
  return (
    version === VERSION &&
    typeof id === "string" &&
    typeof updated === "number" &&
    Array.isArray(messages) &&
    messages.every(isTurn)
  );
}
