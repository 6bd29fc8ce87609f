/** Draws one message, with its buttons. */

import { drawSources } from "./documents/sources";
import { button, copyButton, make, submitOnEnter } from "./dom";
import { MarkdownView } from "./markdown";
import { pictureItem } from "./pictures/view";
import type { Message, Question } from "./store/database";

const [THINK, END_THINK] = ["<think>", "</think>"];
const ENDING_MARKS = { unfinished: "This answer is unfinished.", stopped: "Stopped.", failed: "" };

export interface Actions {
  edit(question: Message, edited: Question): void;
  regenerate(answer: Message): void;
  choose(version: Message): void;
}

export abstract class MessageView {
  abstract readonly element: HTMLElement;
  protected readonly arrows = make("span", { className: "versions" });
  private versionIds = "";

  constructor(
    public message: Message,
    protected readonly actions: Actions,
  ) {}

  /** `writing` says that this tab is writing the message now. */
  refresh(_writing: boolean): void {}

  showVersions(versions: Message[]): void {
    const ids = versions.map(({ id }) => id).join();
    if (ids === this.versionIds) return;
    this.versionIds = ids;
    const at = versions.findIndex(({ id }) => id === this.message.id);
    const arrow = (sign: string, ariaLabel: string, version?: Message) =>
      button(sign, () => version && this.actions.choose(version), { ariaLabel, disabled: !version });
    this.arrows.hidden = versions.length < 2;
    this.arrows.replaceChildren(
      arrow("‹", "Previous version", versions[at - 1]),
      `${at + 1} / ${versions.length}`,
      arrow("›", "Next version", versions[at + 1]),
    );
  }
}

export class QuestionView extends MessageView {
  private readonly edit = button("Edit", () => this.startEditing(), { className: "quiet asks" });
  private readonly copy = copyButton("Copy", () => this.message.content);
  private readonly parts = [
    ...pictureList(this.message.pictures?.map((picture) => pictureItem(picture))),
    make("div", { className: "text", dir: "auto", hidden: !this.message.content }, this.message.content),
    make("div", { className: "actions" }, this.arrows, this.copy, this.edit),
  ];
  readonly element = make("article", { className: "user", ariaLabel: "You" }, ...this.parts);

  private startEditing(): void {
    const box = make("textarea", { value: this.message.content, ariaLabel: "Edited text", rows: 3 });
    const kept = new Set(this.message.pictures);
    const items = [...kept].map((picture) => {
      const item: HTMLElement = pictureItem(picture, () => {
        kept.delete(picture);
        item.remove();
        Object.assign(box, { required: kept.size === 0 }).focus();
      });
      return item;
    });
    box.required = kept.size === 0;
    const cancel = button("Cancel", () => {
      this.element.replaceChildren(...this.parts);
      this.edit.focus();
    });
    const save = make("button", { className: "primary asks" }, "Save");
    const form = make("form", {}, ...pictureList(items), box, make("div", { className: "row end" }, cancel, save));
    form.onsubmit = (event) => {
      event.preventDefault();
      const content = box.value.trim();
      if (content || kept.size > 0) this.actions.edit(this.message, { content, pictures: [...kept] });
    };
    form.onkeydown = ({ key }) => void (key === "Escape" && cancel.click());
    submitOnEnter(box);
    this.element.replaceChildren(form);
    box.focus();
  }
}

function pictureList(items: HTMLElement[] = []): HTMLElement[] {
  return items.length > 0 ? [make("ul", { className: "pictures", ariaLabel: "Pictures" }, ...items)] : [];
}

export class AnswerView extends MessageView {
  private readonly thought = new MarkdownView(make("div", { className: "thought", dir: "auto" }));
  private readonly fold = make("details", {}, make("summary", {}, "Thinking"), this.thought.element);
  private readonly text = new MarkdownView(make("div", { className: "text", dir: "auto" }));
  private readonly raw = make("div", { className: "raw", dir: "auto", hidden: true });
  private readonly notice = make("p", { className: "notice" });
  private readonly sources = make("div", { className: "sources", hidden: true });
  private readonly rawToggle = button("Raw", () => this.toggleRaw(), { ariaPressed: "false" });
  private readonly buttons = [
    copyButton("Copy", () => splitThought(this.message.content).answer),
    this.rawToggle,
    button("Regenerate", () => this.actions.regenerate(this.message), { className: "quiet asks" }),
  ];
  readonly element = make(
    "article",
    { className: "assistant", ariaLabel: "The model" },
    ...[this.fold, this.text.element, this.raw, this.sources, this.notice],
    make("div", { className: "actions" }, this.arrows, ...this.buttons),
  );
  private drawn?: string;

  override refresh(writing: boolean): void {
    const { content, notice, ending, sources } = this.message;
    if (content !== this.drawn) this.drawContent();
    if (sources?.length && this.sources.hidden) {
      this.sources.append(drawSources(sources));
      this.sources.hidden = false;
    }
    const mark = ending && !(writing && ending === "unfinished") ? ENDING_MARKS[ending] : "";
    const said = [notice, mark].filter(Boolean).join(" ");
    if (said !== this.notice.textContent) this.notice.textContent = said;
    this.notice.hidden = !said;
    this.element.classList.toggle("writing", writing);
  }

  private drawContent(): void {
    this.drawn = this.message.content;
    const { thought, answer } = splitThought(this.drawn);
    this.thought.show(thought);
    this.text.show(answer);
    this.raw.textContent = this.raw.hidden ? "" : this.drawn;
    this.fold.hidden = !thought || !this.raw.hidden;
    this.text.element.hidden = !this.raw.hidden;
  }

  private toggleRaw(): void {
    this.raw.hidden = !this.raw.hidden;
    this.rawToggle.ariaPressed = String(!this.raw.hidden);
    this.drawContent();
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
