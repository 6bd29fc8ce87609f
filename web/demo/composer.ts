/** The box in which a message is written. Each chat keeps its own draft. */

import { byId, submitOnEnter } from "./dom";
import type { UnsentPictures } from "./pictures/unsent";
import type { Question } from "./store/database";
import type { Store } from "./store/store";

const box = byId<HTMLTextAreaElement>("message");
const [send, stop] = [byId("send"), byId("stop")];

interface Actions {
  /** Resolves once the message is stored. Gives nothing if it was not taken. */
  send(question: Question): Promise<unknown> | undefined;
  stop(): void;
}

export class Composer {
  private chat = "";

  constructor(
    private readonly store: Store,
    private readonly drafts: Map<string, string>,
    private readonly pictures: UnsentPictures,
    private readonly actions: Actions,
  ) {
    store.listen((change) => change.kind === "draft" && this.hear(change.chat, change.text));
    box.oninput = () => this.keep();
    submitOnEnter(box);
    byId("composer").onsubmit = (event) => {
      event.preventDefault();
      this.submit();
    };
    // Each button takes the other's place, so the second click of a double click would land on the other.
    send.onclick = ({ detail }) => detail < 2;
    stop.onclick = ({ detail }) => void (detail < 2 && actions.stop());
  }

  show(chat: string): void {
    this.moveTo(chat);
    box.value = this.drafts.get(chat) ?? "";
    fit();
    box.focus();
  }

  enable(): void {
    box.disabled = send.disabled = false;
    box.focus();
  }

  /** A new chat has been given its id. */
  moveTo(chat: string): void {
    this.chat = chat;
    this.pictures.show(chat);
  }

  /** As `moveTo`, before anything is sent: the draft goes along. */
  carryTo(chat: string): void {
    const left = this.chat;
    this.pictures.carryTo(chat);
    this.moveTo(chat);
    this.keep();
    this.drafts.delete(left);
    this.save(left);
  }

  setBusy(busy: boolean): void {
    const focused = document.activeElement;
    send.hidden = busy;
    stop.hidden = !busy;
    // The control that was used has just gone.
    if ([document.body, send, stop].includes(focused as HTMLElement)) box.focus();
  }

  private submit(): void {
    const { chat } = this;
    const { draft } = this.pictures;
    if (draft.reading) {
      draft.reading.then((wereTaken) => wereTaken && this.pictures.draft === draft && this.submit());
      return;
    }
    const [content, { pictures }] = [box.value.trim(), draft];
    const stored = (content || pictures.length > 0) && this.actions.send({ content, pictures });
    if (!stored) return;
    box.value = "";
    fit();
    this.drafts.delete(chat);
    this.pictures.sent(draft, stored);
    stored.then(() => this.save(chat)); // until then, the stored draft is the only copy on disk
  }

  /** Another tab's draft never displaces what is in this box. */
  private hear(chat: string, text: string): void {
    if (chat !== this.chat || !box.value) this.drafts.set(chat, text);
    else if (!text) this.save(chat);
  }

  private keep(): void {
    fit();
    this.drafts.set(this.chat, box.value);
    this.save(this.chat);
  }

  private save(chat: string): void {
    // If this fails the draft is still in memory, and sending it tells of the trouble.
    this.store.setDraft(chat, this.drafts.get(chat) ?? "").catch(() => {});
  }
}

function fit(): void {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
}
