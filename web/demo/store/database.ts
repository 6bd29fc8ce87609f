/** What the page keeps in IndexedDB. docs/storage.md describes it. */

import { type DBSchema, type IDBPDatabase, openDB } from "idb";

const NAME = "webgguf";
const VERSION = 1;
const TITLE_LENGTH = 60;

/** A chat that began with a file is called this until its first question. */
export const UNTITLED = "Untitled";

export interface Chat {
  id: string;
  title: string;
  /** Milliseconds since 1970. */
  updated: number;
  /** A message of the branch that is shown, or empty if the chat has only files. */
  current: string;
}

export const ENDINGS = ["unfinished", "stopped", "failed"] as const;

export interface Message {
  chat: string;
  id: string;
  /** The message that this one follows. Those with the same parent are versions of each other. */
  parent: string | null;
  created: number;
  role: "user" | "assistant";
  content: string;
  pictures?: Picture[];
  notice?: string;
  /** Why an answer is not whole. One that is being written is "unfinished", so a crash leaves it truly marked. */
  ending?: (typeof ENDINGS)[number];
  /** How many tokens of the context the chat took, up to the end of this answer. */
  tokens?: number;
  /** What this answer was given of the chat's files. */
  sources?: Source[];
}

export type Question = Pick<Message, "content" | "pictures">;

export interface Picture {
  /** It begins with the time, so unsent pictures are stored in the order in which they came. */
  id: string;
  name: string;
  /** As it is shown, after any rotation that the file asks for. */
  width: number;
  height: number;
  file: Blob;
}

/** A passage, or with no `text` a whole file. */
export interface Source {
  name: string;
  /** From 1, in a PDF. */
  page?: number;
  text?: string;
}

export interface Attachment {
  chat: string;
  id: string;
  name: string;
  created: number;
  type: "text" | "pdf";
  /** A text file has one. */
  pages: string[];
}

/** A slice of one of an attachment's `pages`. */
export interface Span {
  page: number;
  start: number;
  end: number;
}

export interface Passage extends Span {
  chat: string;
  attachment: string;
  /** The key of the encoder that made the vector. */
  encoder: string;
  vector: Float32Array;
}

export interface WholeAttachment extends Attachment {
  passages: Passage[];
}

export interface WholeChat extends Chat {
  messages: Message[];
  /** Only in a copy that is on its way into or out of the database. */
  attachments?: WholeAttachment[];
}

export interface Schema extends DBSchema {
  chats: { key: string; value: Chat };
  messages: { key: [chat: string, id: string]; value: Message };
  attachments: { key: [chat: string, id: string]; value: Attachment };
  passages: { key: (string | number)[]; value: Passage };
  /** A chat's text, and each of its unsent pictures. */
  drafts: { key: string | [chat: string, id: string]; value: string | Picture };
  settings: { key: string; value: string | number };
}

let opened: Promise<IDBPDatabase<Schema>> | undefined;

/** A connection that has failed or closed is opened afresh at the next call. */
export async function database(): Promise<IDBPDatabase<Schema>> {
  const forget = () => {
    opened = undefined;
  };
  opened ??= openDB<Schema>(NAME, VERSION, {
    upgrade(db) {
      db.createObjectStore("chats", { keyPath: "id" });
      db.createObjectStore("messages", { keyPath: ["chat", "id"] });
      db.createObjectStore("attachments", { keyPath: ["chat", "id"] });
      db.createObjectStore("passages", { keyPath: ["chat", "attachment", "encoder", "page", "start", "end"] });
      db.createObjectStore("drafts");
      db.createObjectStore("settings");
    },
    blocking(_from, _to, event) {
      (event.target as IDBDatabase).close(); // or a newer page's upgrade would wait for this tab
      forget();
    },
    terminated: forget,
  });
  opened.catch(forget);
  return opened;
}

/** Where the database will not open, the page runs on what is in memory, and its first write says why. */
export function readable(): Promise<IDBPDatabase<Schema> | undefined> {
  return database().catch(() => undefined);
}

/** Every key that begins so. An array sorts after any string or number. */
export function keysUnder(...start: string[]): IDBKeyRange {
  return IDBKeyRange.bound(start, [...start, []]);
}

export function newId(): string {
  return crypto.getRandomValues(new Uint32Array(2)).join("-");
}

export function titleFrom(text: string): string {
  return Array.from(text.trim().replace(/\s+/g, " ")).slice(0, TITLE_LENGTH).join("") || UNTITLED;
}
