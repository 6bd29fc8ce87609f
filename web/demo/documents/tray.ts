/** The row of attached files above the box, and the reading of new ones. */

import { Activities } from "../activity";
import { button, byId, make } from "../dom";
import { causeOf, clearProblems, showNote, showProblem } from "../notices";
import { readAttachments } from "../store/attachments";
import { type Attachment, newId, UNTITLED, type WholeChat } from "../store/database";
import type { Store } from "../store/store";
import { MOST_FILES } from "./limits";
import { readFile } from "./read";

const list = byId<HTMLElement>("attachments");

export class Tray {
  readonly activities = new Activities("reading");
  private readonly readings = new Map<string, { ended: Promise<unknown>; cancel: AbortController }>();
  private shown = "";

  constructor(private readonly store: Store) {
    store.listen((change) => change.kind === "deleted" && this.cancel(change.id));
  }

  /** A chat's files, once those that are being read are in. */
  async filesOf(chat: string): Promise<Attachment[]> {
    await this.readings.get(chat)?.ended;
    return readAttachments(chat);
  }

  /** A file that is refused does not hold back the others. `onAttached` hears of each that is stored. */
  add(chat: string, files: File[], onAttached: () => void): void {
    const { ended: earlier, cancel = new AbortController() } = this.readings.get(chat) ?? {};
    const { signal } = cancel;
    const refusals: string[] = [];
    clearProblems("attach");
    const attachAll = async () => {
      await earlier;
      for (const file of files) {
        await this.attach(chat, file, signal).then(onAttached, (error) => {
          if (!signal.aborted) refusals.push(`${file.name} was not attached: ${causeOf(error)}.`);
        });
      }
      if (refusals.length > 0) showProblem("attach", refusals.join("\n\n"));
      if (this.readings.get(chat)?.ended === ended) this.cancel(chat);
    };
    const ended: Promise<void> = attachAll();
    this.readings.set(chat, { ended, cancel });
  }

  show(files: Attachment[]): void {
    const shown = JSON.stringify(files.map(({ chat, id }) => [chat, id]));
    if (shown === this.shown) return;
    this.shown = shown;
    list.hidden = files.length === 0;
    list.replaceChildren(...files.map((file) => this.chip(file)));
  }

  private cancel(chat: string): void {
    this.readings.get(chat)?.cancel.abort();
    this.readings.delete(chat);
    this.activities.set(chat);
  }

  private async attach(chat: string, file: File, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    const { name } = file;
    const decline = { label: "Cancel", act: () => this.cancel(chat) };
    this.activities.set(chat, { text: `Reading ${name}…`, decline });
    if ((await readAttachments(chat)).length >= MOST_FILES) throw new Error(`a chat's limit is ${MOST_FILES} files`);
    const contents = await readFile(file, signal, (done, total) =>
      this.activities.set(chat, { text: `Reading ${name}: page ${done + 1} of ${total}`, done, total, decline }),
    );
    signal.throwIfAborted();
    const attachment = { chat, id: newId(), name, created: Date.now(), ...contents, passages: [] };
    await this.store.merge([holding(chat, [attachment])]);
    const { length } = contents.pages;
    const blank = contents.pages.filter((text) => !text).length;
    if (blank) showNote(`${name} has no text on ${blank} of its ${length} pages. Scanned or damaged pages go unread.`);
  }

  private chip(file: Attachment): HTMLElement {
    const { name, type, pages } = file;
    const count = type === "pdf" ? [make("small", {}, pages.length === 1 ? "1 page" : `${pages.length} pages`)] : [];
    const remove = button("×", () => this.remove(file), { ariaLabel: `Remove ${name}` });
    return make("li", {}, make("span", { title: name, dir: "auto" }, name), ...count, remove);
  }

  private async remove(file: Attachment): Promise<void> {
    const removed = await this.store.detach(file);
    const act = () => this.store.merge([holding(file.chat, [removed])]).then(() => showNote(null));
    showNote(`Removed ${file.name}.`, { label: "Undo", act });
    byId("message").focus();
  }
}

/** Merging this adds files to a chat, and makes the chat if it is new. */
function holding(id: string, attachments: WholeChat["attachments"]): WholeChat {
  return { id, title: UNTITLED, updated: Date.now(), current: "", messages: [], attachments };
}
