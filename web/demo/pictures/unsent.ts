/** The pictures above the box, which go with the next message. Like its text, they are a chat's draft. */

import { messageOf } from "../../errors";
import { byId } from "../dom";
import { causeOf, clearProblems, showProblem } from "../notices";
import type { Picture } from "../store/database";
import type { Store } from "../store/store";
import { readPicture } from "./read";
import { pictureItem } from "./view";

const MOST_PICTURES = 20; // in one message

const list = byId<HTMLElement>("unsent");

interface Draft {
  /** A new chat may get its id while a file is being read. */
  chat: string;
  pictures: Picture[];
  /** Resolves to whether every file was taken. */
  reading?: Promise<boolean>;
}

export class UnsentPictures {
  private readonly drafts = new Map<string, Draft>();
  private chat = "";
  private items = new Map<string, HTMLElement>();

  constructor(
    private readonly store: Store,
    stored: Map<string, Picture[]>,
  ) {
    for (const [chat, pictures] of stored) this.drafts.set(chat, { chat, pictures });
    store.listen((change) => {
      if (change.kind === "unsent") this.apply(this.draftOf(change.chat), change.added, change.removed);
      else if (change.kind === "deleted") this.drafts.delete(change.id);
    });
  }

  /** The open chat's. */
  get draft(): Readonly<Draft> {
    return this.draftOf(this.chat);
  }

  show(chat: string): void {
    this.chat = chat;
    this.draw();
  }

  /** A file that is refused does not hold back the others. */
  add(files: File[]): void {
    const draft = this.draftOf(this.chat);
    const earlier = draft.reading ?? true;
    const refusals: string[] = [];
    clearProblems("pictures");
    const readAll = async () => {
      const wereTaken = await earlier;
      for (const file of files) {
        await this.attach(draft, file).catch((error) => {
          refusals.push(`${file.name} was not attached: it ${messageOf(error)}.`);
        });
      }
      if (refusals.length > 0) showProblem("pictures", refusals.join("\n\n"));
      if (draft.reading === reading) draft.reading = undefined;
      this.draw();
      return wereTaken && refusals.length === 0;
    };
    const reading: Promise<boolean> = readAll();
    draft.reading = reading;
    this.draw();
  }

  /** The draft goes along with a new chat that has been given its id. */
  carryTo(chat: string): void {
    const [left, draft] = [this.chat, this.draftOf(this.chat)];
    const { pictures } = draft;
    this.drafts.delete(left);
    this.drafts.set(chat, Object.assign(draft, { chat }));
    this.chat = chat;
    if (pictures.length > 0) this.save(chat, pictures, []).then(() => this.save(left, [], pictures));
  }

  /** Until the message is `stored`, the draft is the only copy on disk. */
  sent(draft: Draft, stored: Promise<unknown>): void {
    const { chat, pictures } = draft;
    this.apply(draft, [], pictures);
    if (pictures.length > 0) stored.then(() => this.save(chat, [], pictures));
  }

  private async attach(draft: Draft, file: File): Promise<void> {
    if (draft.pictures.length >= MOST_PICTURES)
      throw new Error(`is past a message's limit of ${MOST_PICTURES} pictures`);
    const picture = await readPicture(file);
    if (this.drafts.get(draft.chat) !== draft) return; // its chat has been deleted
    this.apply(draft, [picture], []);
    await this.save(draft.chat, [picture], []);
  }

  private remove(picture: Picture): void {
    this.apply(this.draftOf(this.chat), [], [picture]);
    this.save(this.chat, [], [picture]);
    byId("message").focus();
  }

  private async save(chat: string, added: Picture[], removed: Picture[]): Promise<void> {
    await this.store.changeUnsent(chat, added, removed).catch((error) => {
      showProblem("pictures", `The pictures will not outlive a reload: ${causeOf(error)}.`);
    });
  }

  private apply(draft: Draft, added: Picture[], removed: Picture[]): void {
    const changed = new Set([...added, ...removed].map(({ id }) => id));
    draft.pictures = [...draft.pictures.filter(({ id }) => !changed.has(id)), ...added];
    this.draw();
  }

  private draftOf(chat: string): Draft {
    const draft = this.drafts.get(chat) ?? { chat, pictures: [] };
    this.drafts.set(chat, draft);
    return draft;
  }

  private draw(): void {
    const { pictures, reading } = this.draft;
    const itemOf = (picture: Picture) => this.items.get(picture.id) ?? pictureItem(picture, () => this.remove(picture));
    this.items = new Map(pictures.map((picture) => [picture.id, itemOf(picture)]));
    list.replaceChildren(...this.items.values());
    list.ariaBusy = String(Boolean(reading));
    list.hidden = pictures.length === 0 && !reading;
  }
}
