/** Joins two copies of a chat, and loses no text of either. */

import { type Chat, type Message, newId, UNTITLED, type WholeChat } from "./database";
import { Tree } from "./tree";

/** Gives the chat's record, and the messages that must be stored beside `ourMessages`. */
export function merged(ours: Chat | undefined, ourMessages: Message[], theirs: WholeChat): WholeChat {
  const known = new Map(ourMessages.map((message) => [message.id, message]));
  const ourIds = new Map<string | null, string>();
  const messages: Message[] = [];
  for (const their of new Tree(theirs.messages).parentsFirst()) {
    const message = { ...their, parent: ourIds.get(their.parent) ?? their.parent };
    const namesake = known.get(message.id);
    // An id that means something else here was given by both copies. An earlier merge may have renamed it.
    const twin = namesake && [namesake, ...ourMessages].find((our) => isSame(our, message));
    if (namesake) message.id = twin?.id ?? newId();
    ourIds.set(their.id, message.id);
    if (!twin || (continues(message, twin) && !continues(twin, message))) messages.push(message);
  }
  const { id, title, updated } = theirs;
  const oursLeads = ours && (ours.updated >= updated || !theirs.current);
  const current = oursLeads ? ours.current : (ourIds.get(theirs.current) ?? theirs.current);
  return {
    id,
    title: ours && ours.title !== UNTITLED ? ours.title : title,
    updated: Math.max(updated, ours?.updated ?? 0),
    current,
    messages,
  };
}

function isSame(a: Message, b: Message): boolean {
  return a.parent === b.parent && a.role === b.role && (a.content === b.content || continues(a, b) || continues(b, a));
}

/** Whether `earlier` is a copy of `later` that was taken while it was being written. */
function continues(later: Message, earlier: Message): boolean {
  return earlier.ending === "unfinished" && later.content.startsWith(earlier.content);
}
