/** A chat's files and their passages in the database. */

import type { IDBPTransaction } from "idb";
import {
  type Attachment,
  database,
  keysUnder,
  newId,
  type Passage,
  readable,
  type Schema,
  type WholeAttachment,
} from "./database";

export const FILE_STORES = ["attachments", "passages"] as const;

type Transaction<Mode extends IDBTransactionMode> = Pick<
  IDBPTransaction<Schema, typeof FILE_STORES, Mode>,
  "objectStore"
>;

/** Oldest first. */
export async function readAttachments(chat: string): Promise<Attachment[]> {
  const files = (await (await readable())?.getAll("attachments", keysUnder(chat))) ?? [];
  return files.sort((a, b) => a.created - b.created);
}

export async function readWholeAttachments(chat: string): Promise<WholeAttachment[]> {
  const db = await readable();
  return db ? wholeAttachments(db.transaction(FILE_STORES), chat) : [];
}

export async function readPassages({ chat, id }: Attachment, encoder: string): Promise<Passage[]> {
  return (await database()).getAll("passages", keysUnder(chat, id, encoder));
}

/** Unless their file has been removed meanwhile. */
export async function writePassages(passages: Passage[]): Promise<void> {
  const transaction = (await database()).transaction(FILE_STORES, "readwrite");
  const write = async (passage: Passage) => {
    const file = await transaction.objectStore("attachments").getKey([passage.chat, passage.attachment]);
    if (file) await transaction.objectStore("passages").put(passage);
  };
  await Promise.all([...passages.map(write), transaction.done]);
}

export async function wholeAttachments(
  transaction: Transaction<"readonly" | "readwrite">,
  chat: string,
): Promise<WholeAttachment[]> {
  const [files, passages] = await Promise.all([
    transaction.objectStore("attachments").getAll(keysUnder(chat)),
    transaction.objectStore("passages").getAll(keysUnder(chat)),
  ]);
  return files.map((file) => ({ ...file, passages: passages.filter(({ attachment }) => attachment === file.id) }));
}

/** A file that the chat has already, by its name and text, gains only the passages. */
export async function mergeAttachment(
  transaction: Transaction<"readwrite">,
  { passages, ...file }: WholeAttachment,
): Promise<void> {
  const ours = await transaction.objectStore("attachments").getAll(keysUnder(file.chat));
  const twin = ours.find(({ name, pages }) => name === file.name && pages.join("\f") === file.pages.join("\f"));
  const id = twin?.id ?? (ours.some((our) => our.id === file.id) ? newId() : file.id);
  if (!twin) await transaction.objectStore("attachments").put({ ...file, id });
  await Promise.all(passages.map((passage) => transaction.objectStore("passages").put({ ...passage, attachment: id })));
}
