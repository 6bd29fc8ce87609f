/** What the page keeps in IndexedDB. docs/storage.md describes it. */

import { type DBSchema, type IDBPDatabase, openDB } from "idb";

const NAME = "webgguf";
const VERSION = 1;
const TITLE_LENGTH = 60;

export interface Chat {
  id: string;
  title: string;
  /** Milliseconds since 1970. */
  updated: number;
  /** A message of the branch that is shown. */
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
  notice?: string;
  /** Why an answer is not whole. One that is being written is "unfinished", so a crash leaves it truly marked. */
  ending?: (typeof ENDINGS)[number];
  /** How many tokens of the context the chat took, up to the end of this answer. */
  tokens?: number;
}

export interface WholeChat extends Chat {
  messages: Message[];
}

interface Schema extends DBSchema {
  chats: { key: string; value: Chat };
  messages: { key: [chat: string, id: string]; value: Message };
  drafts: { key: string; value: string };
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

/** Every key of a chat's messages. An array sorts after any string. */
export function messagesOf(chat: string): IDBKeyRange {
  return IDBKeyRange.bound([chat], [chat, []]);
}

export function newId(): string {
  return crypto.getRandomValues(new Uint32Array(2)).join("-");
}

export function titleFrom(text: string): string {
  return Array.from(text.trim().replace(/\s+/g, " ")).slice(0, TITLE_LENGTH).join("") || "Untitled";
}
