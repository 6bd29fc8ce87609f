import DOMPurify from "dompurify";
import { Marked, type Token } from "marked";
import { copyButton, make } from "./dom";

// HTML is not parsed, so it shows as the text that it is. An image becomes a link, which fetches nothing.
const markdown = new Marked({
  breaks: true,
  tokenizer: { html: () => undefined, tag: () => undefined },
  renderer: {
    image(image) {
      return this.link({ ...image, type: "link" });
    },
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

const ALLOWED = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["href", "start", "align", "class"],
  ADD_URI_SAFE_ATTR: ["start", "align"],
  ALLOWED_URI_REGEXP: /^(https?|mailto):/i,
};

/** Shows Markdown that grows. Blocks that have not changed are left alone, and so is any selection in them. */
export class MarkdownView {
  private readonly shown: { source: string; nodes: ChildNode[] }[] = [];

  constructor(readonly element: HTMLElement) {}

  show(text: string): void {
    const blocks = markdown.lexer(text);
    const sources = blocks.map((block) => block.raw + JSON.stringify(blocks.links));
    const changed = this.shown.findIndex(({ source }, index) => source !== sources[index]);
    for (const { nodes } of changed < 0 ? [] : this.shown.splice(changed)) for (const node of nodes) node.remove();
    for (const block of blocks.slice(this.shown.length)) {
      const nodes = render(block);
      this.shown.push({ source: sources[this.shown.length] as string, nodes });
      this.element.append(...nodes);
    }
  }
}

function render(block: Token): ChildNode[] {
  const fragment = DOMPurify.sanitize(markdown.parser([block]), { ...ALLOWED, RETURN_DOM_FRAGMENT: true });
  if (!fragment) return [];
  for (const link of fragment.querySelectorAll("a")) {
    Object.assign(link, { target: "_blank", rel: "noreferrer", title: link.href });
  }
  for (const pre of fragment.querySelectorAll("pre")) {
    const language = pre.firstElementChild?.className.replace("language-", "") ?? "";
    const copy = copyButton("Copy code", () => pre.textContent);
    const frame = make(
      "div",
      { className: "code" },
      make("div", { className: "row" }, make("span", {}, language), copy),
    );
    pre.replaceWith(frame);
    frame.append(Object.assign(pre, { tabIndex: 0 })); // so that a keyboard can scroll it
  }
  return [...fragment.childNodes];
}
