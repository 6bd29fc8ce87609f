/** Chats in exported files, of every version. docs/storage.md describes them. */

import { ENDINGS, type Message, titleFrom, type WholeChat } from "./database";
import { exportAttachment, readAttachment, readSource } from "./exchange-attachments";
import { exportPicture, importPicture } from "./exchange-pictures";
import { Tree } from "./tree";

const VERSION = 2;

type Fields = Record<string, unknown>;

/** A chat at a time, since all their pictures together may be longer than a string can be. */
export async function exportFile(chats: WholeChat[]): Promise<Blob> {
  const parts: Blob[] = [];
  for (const { messages, attachments, ...record } of chats) {
    const bare = {
      ...record,
      messages: await Promise.all(messages.map(exportMessage)),
      attachments: attachments?.length ? attachments.map(exportAttachment) : undefined,
    };
    parts.push(new Blob([parts.length > 0 ? ",\n" : "\n", JSON.stringify(bare, null, 2)]));
  }
  return new Blob([`{ "version": ${VERSION}, "chats": [`, ...parts, "\n] }"], { type: "application/json" });
}

async function exportMessage({ chat, pictures, ...message }: Message): Promise<object> {
  return { ...message, pictures: pictures && (await Promise.all(pictures.map(exportPicture))) };
}

export async function readExport(file: File): Promise<WholeChat[]> {
  const { version, chats } = parseFields(await file.text());
  if (Number(version) > VERSION) throw new Error(`${file.name} was written by a newer webgguf`);
  const read = Array.isArray(chats) ? chats.map(version === VERSION ? readChat : readVersion1Chat) : undefined;
  if (!read?.every((chat) => chat !== undefined)) {
    throw new Error(`${file.name} is not an export of webgguf's chats`);
  }
  return read;
}

/** What is not a JSON object has no fields. */
export function parseFields(json: string | null): Fields {
  try {
    return Object(JSON.parse(json ?? "null"));
  } catch {
    return {};
  }
}

/** It was a list, so a message's place becomes its id. */
export function readVersion1Chat(value: unknown): WholeChat | undefined {
  const { version, id, updated, messages: turns }: Fields = Object(value);
  if (version !== 1 || !Array.isArray(turns)) return undefined;
  const messages = turns.map((turn, at) => ({
    ...turn,
    id: `${at}`,
    parent: at ? `${at - 1}` : null,
    created: updated,
  }));
  const title = titleFrom(String(messages[0]?.content ?? ""));
  return readChat({ id, title, updated, current: `${messages.length - 1}`, messages });
}

function readChat(value: unknown): WholeChat | undefined {
  const { id, title, updated, current, messages: listed, attachments: files = [] }: Fields = Object(value);
  if (typeof id !== "string" || typeof title !== "string" || typeof current !== "string") return undefined;
  if (typeof updated !== "number" || !Array.isArray(listed) || !Array.isArray(files)) return undefined;
  const attachments = files.map((file) => readAttachment(id, file));
  if (!attachments.every((file) => file !== undefined)) return undefined;
  const messages = listed.flatMap((message) => readMessage(id, message) ?? []);
  const distinct = new Set(messages.map((message) => message.id)).size === listed.length;
  const whole = distinct && new Tree(messages).parentsFirst().length === listed.length;
  return whole ? { id, title, updated, current, messages, attachments } : undefined;
}

function readMessage(chat: string, value: unknown): Message | undefined {
  const {
    id,
    parent,
    created,
    role,
    content,
    notice,
    ending,
    tokens,
    sources,
    pictures: listed,
  }: Fields = Object(value);
  if (typeof id !== "string" || (parent !== null && typeof parent !== "string")) return undefined;
  if (typeof created !== "number" || typeof content !== "string") return undefined;
  if (role !== "user" && role !== "assistant") return undefined;
  const pictures = Array.isArray(listed) ? listed.map(importPicture) : undefined;
  if (pictures && !pictures.every((picture) => picture !== undefined)) return undefined;
  const details = {
    ...(pictures && { pictures }),
    notice: typeof notice === "string" ? notice : undefined,
    ending: ENDINGS.find((known) => known === ending),
    tokens: typeof tokens === "number" ? tokens : undefined,
    sources: Array.isArray(sources) ? sources.map(readSource) : undefined,
  };
  return { chat, id, parent, created, role, content, ...details };
}
