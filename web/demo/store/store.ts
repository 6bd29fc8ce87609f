/** Chats, drafts and settings, shared by all tabs. A write touches only what changed, and every tab hears of it. */

import { FILE_STORES, mergeAttachment, readWholeAttachments, wholeAttachments } from "./attachments";
import {
  type Attachment,
  type Chat,
  database,
  keysUnder,
  type Message,
  type Picture,
  readable,
  type WholeAttachment,
  type WholeChat,
} from "./database";
import { merged } from "./merge";
import { Outbox, type Unsaved, withMessage } from "./outbox";
import { deleteState } from "./states";

export type SettingValues = Record<string, string | number | undefined>;

export type Change =
  | { kind: "chats"; ids: string[] }
  | { kind: "deleted"; id: string }
  | { kind: "answer"; message: Message }
  | { kind: "draft"; chat: string; text: string }
  | { kind: "unsent"; chat: string; added: Picture[]; removed: Picture[] }
  | { kind: "settings"; values: SettingValues };

const DURABLY = { durability: "strict" } as const; // for what may be the only copy a moment later

export class Store {
  /** Hears why messages could not be stored, and `undefined` once they all are. */
  onTrouble = (_error: unknown) => {};
  private persisting?: Promise<boolean>;
  private readonly listeners: ((change: Change) => void)[] = [];
  private readonly otherTabs = new BroadcastChannel("webgguf/store");
  private readonly outbox = new Outbox((tried, error) => this.flushed(tried, error));

  constructor() {
    this.otherTabs.onmessage = ({ data }) => this.tell(data);
  }

  listen(listener: (change: Change) => void): void {
    this.listeners.push(listener);
  }

  /** Newest first. As with every read, what is still unsaved is included. */
  async chats(): Promise<Chat[]> {
    const unsaved = this.outbox.all;
    const stored = (await (await readable())?.getAll("chats")) ?? [];
    const chats = new Map(stored.map((chat) => [chat.id, chat]));
    for (const { message, isNew } of unsaved) {
      if (isNew) chats.set(message.chat, withMessage(chats.get(message.chat), message));
    }
    return [...chats.values()].sort((a, b) => b.updated - a.updated);
  }

  async read(id: string): Promise<WholeChat | undefined> {
    const unsaved = this.outbox.all;
    const transaction = (await readable())?.transaction(["chats", "messages"]);
    const [chat, messages] = await Promise.all([
      transaction?.objectStore("chats").get(id),
      transaction?.objectStore("messages").getAll(keysUnder(id)),
    ]);
    return withUnsaved(id, chat, messages ?? [], unsaved);
  }

  async readAll(): Promise<WholeChat[]> {
    const chats = await Promise.all((await this.chats()).map(({ id }) => this.read(id)));
    return chats.filter((chat) => chat !== undefined);
  }

  async readAllWithFiles(): Promise<WholeChat[]> {
    const chats = await this.readAll();
    return Promise.all(chats.map(async (chat) => ({ ...chat, attachments: await readWholeAttachments(chat.id) })));
  }

  /** The last of them becomes its chat's current message. */
  add(...messages: Message[]): Promise<void> {
    this.persisting ??= navigator.storage?.persist?.(); // once, because a browser may ask its user
    for (const message of messages) this.outbox.put(message, true);
    return this.outbox.flush();
  }

  /** Stores more of an answer, unless its chat has been deleted. */
  update(message: Message): Promise<void> {
    this.outbox.put(message, false);
    return this.outbox.flush();
  }

  async change(id: string, fields: Partial<Pick<Chat, "title" | "current">>): Promise<void> {
    const { store, done } = (await database()).transaction("chats", "readwrite");
    await Promise.all([store.get(id).then((chat) => chat && store.put({ ...chat, ...fields })), done]);
    this.announce({ kind: "chats", ids: [id] });
  }

  /** Gives what was deleted, which `merge` can put back. */
  async delete(id: string): Promise<WholeChat | undefined> {
    await this.outbox.flush();
    const transaction = (await database()).transaction(["chats", "messages", "drafts", ...FILE_STORES], "readwrite");
    const [chats, messages] = [transaction.objectStore("chats"), transaction.objectStore("messages")];
    const [chat, stored, attachments] = await Promise.all([
      chats.get(id),
      messages.getAll(keysUnder(id)),
      wholeAttachments(transaction, id),
      ...FILE_STORES.map((name) => transaction.objectStore(name).delete(keysUnder(id))),
      chats.delete(id),
      messages.delete(keysUnder(id)),
      transaction.objectStore("drafts").delete(id),
      transaction.objectStore("drafts").delete(keysUnder(id)),
      transaction.done,
    ]);
    const deleted = withUnsaved(id, chat, stored, this.outbox.all);
    this.outbox.drop(id);
    this.announce({ kind: "deleted", id });
    deleteState(id);
    return deleted && { ...deleted, attachments };
  }

  /** Removes a file from its chat, and gives it with its passages. */
  async detach(file: Attachment): Promise<WholeAttachment> {
    const transaction = (await database()).transaction(FILE_STORES, "readwrite");
    const keys = keysUnder(file.chat, file.id);
    const [passages] = await Promise.all([
      transaction.objectStore("passages").getAll(keys),
      ...FILE_STORES.map((name) => transaction.objectStore(name).delete(keys)),
      transaction.done,
    ]);
    this.announce({ kind: "chats", ids: [file.chat] });
    deleteState(file.chat); // which may hold the file's text
    return { ...file, passages };
  }

  /** Adds what these copies have that the stored chats lack: all of it, or none. */
  async merge(copies: WholeChat[]): Promise<void> {
    await this.outbox.flush();
    const transaction = (await database()).transaction(["chats", "messages", ...FILE_STORES], "readwrite", DURABLY);
    const [chats, messages] = [transaction.objectStore("chats"), transaction.objectStore("messages")];
    const mergeAll = async () => {
      for (const copy of copies) {
        const ours = await Promise.all([chats.get(copy.id), messages.getAll(keysUnder(copy.id))]);
        const { messages: added, ...chat } = merged(...ours, copy);
        await Promise.all([chats.put(chat), ...added.map((message) => messages.put(message))]);
        for (const file of copy.attachments ?? []) await mergeAttachment(transaction, file);
      }
    };
    await Promise.all([mergeAll(), transaction.done]);
    this.announce({ kind: "chats", ids: copies.map(({ id }) => id) });
  }

  async drafts(): Promise<Map<string, string>> {
    return new Map((await entriesOf("drafts")).filter(([key]) => typeof key === "string") as [string, string][]);
  }

  /** Each chat's pictures that have yet to be sent. */
  async unsent(): Promise<Map<string, Picture[]>> {
    const chats = new Map<string, Picture[]>();
    for (const [key, picture] of await entriesOf("drafts")) {
      if (Array.isArray(key)) chats.set(key[0], [...(chats.get(key[0]) ?? []), picture as Picture]);
    }
    return chats;
  }

  async changeUnsent(chat: string, added: Picture[], removed: Picture[]): Promise<void> {
    this.otherTabs.postMessage({ kind: "unsent", chat, added, removed } satisfies Change);
    const { store, done } = (await database()).transaction("drafts", "readwrite");
    const writes = added.map((picture) => store.put(picture, [chat, picture.id]));
    await Promise.all([...writes, ...removed.map(({ id }) => store.delete([chat, id])), done]);
  }

  async setDraft(chat: string, text: string): Promise<void> {
    try {
      const db = await database();
      await (text ? db.put("drafts", text, chat) : db.delete("drafts", chat));
    } finally {
      // Not before, since a tab that hears of a deletion writes its own draft again, and that must come last.
      this.otherTabs.postMessage({ kind: "draft", chat, text } satisfies Change);
    }
  }

  async settings(): Promise<SettingValues> {
    return Object.fromEntries(await entriesOf("settings"));
  }

  /** `undefined` removes a setting, and those that are not named stay as they are. */
  async changeSettings(values: SettingValues): Promise<void> {
    const { store, done } = (await database()).transaction("settings", "readwrite", DURABLY);
    const writes = Object.entries(values).map(([name, value]) =>
      value === undefined ? store.delete(name) : store.put(value, name),
    );
    await Promise.all([...writes, done]);
    this.announce({ kind: "settings", values });
  }

  private flushed(tried: Unsaved[], error: unknown): void {
    this.onTrouble(error);
    const ids = [...new Set(tried.filter(({ isNew }) => isNew).map(({ message }) => message.chat))];
    const changes: Change[] = tried.filter(({ isNew }) => !isNew).map(({ message }) => ({ kind: "answer", message }));
    if (ids.length > 0) changes.push({ kind: "chats", ids });
    for (const change of changes) {
      if (error) this.tell(change);
      else this.announce(change);
    }
  }

  private announce(change: Change): void {
    this.otherTabs.postMessage(change);
    this.tell(change);
  }

  private tell(change: Change): void {
    if (change.kind === "deleted") this.outbox.flush(); // there may be room now
    for (const listener of this.listeners) listener(change);
  }
}

async function entriesOf(name: "drafts" | "settings") {
  const store = (await readable())?.transaction(name).store;
  const [keys, values] = await Promise.all([store?.getAllKeys(), store?.getAll()]);
  return (keys ?? []).map((key, index) => [key, values?.[index]] as const);
}

function withUnsaved(id: string, record: Chat | undefined, stored: Message[], unsaved: Unsaved[]) {
  let chat = record;
  const messages = new Map(stored.map((message) => [message.id, message]));
  for (const { message, isNew } of unsaved.filter(({ message }) => message.chat === id)) {
    if (isNew) chat = withMessage(chat, message);
    if (isNew || messages.has(message.id)) messages.set(message.id, message);
  }
  return chat && { ...chat, messages: [...messages.values()] };
}
