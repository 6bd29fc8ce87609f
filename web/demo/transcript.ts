/** Draws the conversation. */

import type { Turn } from "./chats";
import { button, byId, copyButton, make, submitOnEnter } from "./dom";
import { MarkdownView } from "./markdown";

const FOLLOW_MARGIN_PX = 48; // a reader this near the end is following the answer
const [THINK, END_THINK] = ["<think>", "</think>"];

const log = byId<HTMLElement>("transcript");
const scroller = byId<HTMLElement>("scroller");

interface Actions {
  edit(index: number, text: string): void;
  regenerate(index: number): void;
}

export class Transcript {
  private last?: AnswerView;
  private frame = 0;

  constructor(private readonly actions: Actions) {}

  show(turns: Turn[]): void {
    this.last = undefined;
    log.replaceChildren(
      ...turns.map((turn, index) => {
        if (turn.role === "user") return question(turn, (text) => this.actions.edit(index, text));
        this.last = new AnswerView(turn, () => this.actions.regenerate(index));
        return this.last.element;
      }),
    );
    scroller.scrollTop = scroller.scrollHeight;
  }

  /** The last answer has grown. Tokens can come faster than frames. */
  refreshSoon(): void {
    this.frame ||= requestAnimationFrame(() => this.refresh());
  }

  /** A screen reader waits for a busy log, and then reads the answer whole. */
  setBusy(busy: boolean): void {
    this.refresh();
    log.ariaBusy = String(busy);
  }

  private refresh(): void {
    cancelAnimationFrame(this.frame);
    this.frame = 0;
    const following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < FOLLOW_MARGIN_PX;
    this.last?.refresh();
    if (following) scroller.scrollTop = scroller.scrollHeight;
  }
}

function question(turn: Turn, save: (text: string) => void): HTMLElement {
  const edit = button("Edit", () => {
    const box = make("textarea", { value: turn.content, ariaLabel: "Edited text", rows: 3, required: true });
    const cancel = button("Cancel", () => {
      article.replaceChildren(...parts);
      edit.focus();
    });
    const buttons = make("div", { className: "row end" }, cancel, make("button", { className: "primary" }, "Save"));
    const form = make("form", {}, box, buttons);
    form.onsubmit = (event) => {
      event.preventDefault();
      if (box.value.trim()) save(box.value.trim());
    };
    form.onkeydown = ({ key }) => void (key === "Escape" && cancel.click());
    submitOnEnter(box);
    article.replaceChildren(form);
    box.focus();
  });
  const parts = [
    make("div", { className: "text", dir: "auto" }, turn.content),
    make(
      "div",
      { className: "actions" },
      copyButton("Copy", () => turn.content),
      edit,
    ),
  ];
  const article = make("article", { className: "user", ariaLabel: "You" }, ...parts);
  return article;
}

class AnswerView {
  readonly element: HTMLElement;
  private readonly thought = new MarkdownView(make("div", { className: "thought", dir: "auto" }));
  private readonly fold = make("details", {}, make("summary", {}, "Thinking"), this.thought.element);
  private readonly text = new MarkdownView(make("div", { className: "text", dir: "auto" }));
  private readonly notice = make("p", { className: "notice" });

  constructor(
    private readonly turn: Turn,
    regenerate: () => void,
  ) {
    const copy = copyButton("Copy", () => splitThought(turn.content).answer);
    const actions = make("div", { className: "actions" }, copy, button("Regenerate", regenerate));
    const parts = [this.fold, this.text.element, this.notice, actions];
    this.element = make("article", { className: "assistant", ariaLabel: "The model" }, ...parts);
    this.refresh();
  }

  refresh(): void {
    const { thought, answer } = splitThought(this.turn.content);
    this.thought.show(thought);
    this.text.show(answer);
    this.fold.hidden = !thought;
    this.notice.textContent = this.turn.notice ?? "";
    this.notice.hidden = !this.turn.notice;
  }
}

function splitThought(content: string): { thought: string; answer: string } {
  const text = content.trim();
  const end = text.indexOf(END_THINK);
  const opened = text.startsWith(THINK);
  // Some templates open the thought themselves. Then only its end shows, at the start of a line.
  if (!opened && (text[end - 1] !== "\n" || text.slice(0, end).includes(THINK))) return { thought: "", answer: text };
  const thought = text.slice(opened ? THINK.length : 0, end < 0 ? undefined : end).trim();
  return { thought, answer: end < 0 ? "" : text.slice(end + END_THINK.length).trim() };
}
