/** Draws the conversation. A message that stays is left alone, and so is a selection or an edit in it. */

import { byId } from "./dom";
import { type Actions, AnswerView, type MessageView, QuestionView } from "./message";
import type { Message } from "./store/database";
import { Tree } from "./store/tree";

const FOLLOW_MARGIN_PX = 48; // a reader this near the end is following the answer
const PAGE = 30; // messages drawn at first, so that a long chat opens quickly

const log = byId<HTMLElement>("transcript");
const scroller = byId<HTMLElement>("scroller");
const earlier = byId("earlier");

export class Transcript {
  private views = new Map<string, MessageView>();
  private shown = { branch: [] as Message[], tree: new Tree([]) };
  /** How many messages at the start are not drawn. It is set when a chat is first shown. */
  private skipped?: number;
  private writing?: string;
  private frame = 0;

  constructor(private readonly actions: Actions) {
    earlier.onclick = () => {
      const fromEnd = scroller.scrollHeight - scroller.scrollTop;
      this.skipped = Math.max(0, (this.skipped ?? 0) - PAGE);
      this.draw();
      scroller.scrollTop = scroller.scrollHeight - fromEnd;
    };
  }

  /** `awaited` says that a stored chat is about to be shown, so the welcome would only flash. */
  clear(awaited: boolean): void {
    this.show([], new Tree([]));
    byId("welcome").hidden = awaited;
  }

  show(branch: Message[], tree: Tree): void {
    const lastPage = Math.max(0, branch.length - PAGE);
    this.shown = { branch, tree };
    this.skipped = branch.length === 0 ? undefined : Math.min(this.skipped ?? lastPage, lastPage);
    byId("welcome").hidden = branch.length > 0;
    following(() => this.draw());
  }

  follow(): void {
    scroller.scrollTop = scroller.scrollHeight;
  }

  /** The answer that is being written has grown. Tokens can come faster than frames. */
  refreshSoon(): void {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      following(() => this.views.get(this.writing ?? "")?.refresh(true));
    });
  }

  /** A screen reader waits for a busy log, and then reads the answer whole. */
  setWriting(id: string | undefined): void {
    following(() => this.views.get(this.writing ?? "")?.refresh(this.writing === id));
    this.writing = id;
    log.ariaBusy = String(id !== undefined);
  }

  private draw(): void {
    const { branch, tree } = this.shown;
    const focused = log.contains(document.activeElement) ? document.activeElement : null;
    const views = new Map(branch.slice(this.skipped).map((message) => [message.id, this.viewOf(message)]));
    for (const [id, { element }] of this.views) if (!views.has(id)) element.remove();
    let next = log.firstElementChild;
    let firstAdded: HTMLElement | undefined;
    for (const [id, view] of views) {
      view.showVersions(tree.versionsOf(view.message));
      view.refresh(id === this.writing);
      if (view.element === next) {
        next = next.nextElementSibling;
      } else {
        log.insertBefore(view.element, next);
        firstAdded ??= view.element;
      }
    }
    this.views = views;
    earlier.hidden = !this.skipped;
    if (focused && !focused.isConnected) passFocus(focused, firstAdded);
  }

  private viewOf(message: Message): MessageView {
    const View = message.role === "user" ? QuestionView : AnswerView;
    return Object.assign(this.views.get(message.id) ?? new View(message, this.actions), { message });
  }
}

/** An arrow hands the focus to one of the version that it brought, and any other control to the box. */
function passFocus({ ariaLabel }: Element, version: HTMLElement | undefined): void {
  const arrows = [...(version?.querySelectorAll<HTMLElement>(".versions :enabled") ?? [])];
  const arrow = ariaLabel?.endsWith("version") && (arrows.find((each) => each.ariaLabel === ariaLabel) ?? arrows[0]);
  (arrow || byId("message")).focus();
}

function following(change: () => void): void {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < FOLLOW_MARGIN_PX;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}
