/** Messages on their way to the database. One that cannot be stored stays here, and is tried again. */

import { type Chat, database, type Message, titleFrom, UNTITLED } from "./database";

const RETRY_MS = 3000;

export interface Unsaved {
  message: Message;
  /** Only a new message may bring its chat into being. More of an answer must not undo a delete. */
  isNew: boolean;
}

export class Outbox {
  private readonly unsaved = new Map<string, Unsaved>();
  private flushed = Promise.resolve();
  private retry = 0;

  constructor(private readonly onFlush: (tried: Unsaved[], error?: unknown) => void) {}

  get all(): Unsaved[] {
    return [...this.unsaved.values()];
  }

  put(message: Message, isNew: boolean): void {
    const key = keyOf(message);
    this.unsaved.set(key, { message: { ...message }, isNew: isNew || Boolean(this.unsaved.get(key)?.isNew) });
  }

  drop(chat: string): void {
    for (const [key, { message }] of this.unsaved) if (message.chat === chat) this.unsaved.delete(key);
  }

  /** Never rejects: `onFlush` hears how it went. */
  flush(): Promise<void> {
    this.flushed = this.flushed.then(async () => {
      clearTimeout(this.retry);
      const batch = this.all;
      try {
        if (batch.length > 0) await write(batch);
      } catch (error) {
        this.retry = setTimeout(() => this.flush(), RETRY_MS);
        return this.onFlush(batch, error);
      }
      for (const written of batch) {
        const key = keyOf(written.message);
        const latest = this.unsaved.get(key);
        if (latest === written) this.unsaved.delete(key);
        else if (latest) latest.isNew = false;
      }
      this.onFlush(batch);
    });
    return this.flushed;
  }
}

/** A chat's record once it has a new message. */
export function withMessage(chat: Chat | undefined, message: Message): Chat {
  const { chat: id, id: current, created, content, pictures } = message;
  const title = chat && chat.title !== UNTITLED ? chat.title : titleFrom(content || (pictures?.[0]?.name ?? ""));
  return { id, title, updated: created, current };
}

function keyOf({ chat, id }: Message): string {
  return JSON.stringify([chat, id]);
}

async function write(batch: Unsaved[]): Promise<void> {
  const transaction = (await database()).transaction(["chats", "messages"], "readwrite");
  const [chats, messages] = [transaction.objectStore("chats"), transaction.objectStore("messages")];
  const writeAll = async () => {
    for (const { message, isNew } of batch) {
      if (isNew) await chats.put(withMessage(await chats.get(message.chat), message));
      if (isNew || (await messages.getKey([message.chat, message.id]))) await messages.put(message);
    }
  };
  await Promise.all([writeAll(), transaction.done]);
}
