import DOMPurify from "dompurify";
import type { Token } from "marked";
import { copyButton, make } from "./dom";
import { markdown } from "./syntax";

const ALLOWED = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["href", "start", "align", "class"],
  ADD_URI_SAFE_ATTR: ["start", "align"],
  ALLOWED_URI_REGEXP: /^(https?|mailto):/i,
};
const SPANS = { ALLOWED_TAGS: ["span"], ALLOWED_ATTR: ["class"] };

// Each is a bundle of its own, fetched when an answer first needs it. Until then, or failing that, the source shows.
const highlighting = lazily<typeof import("./extras/highlight")>("./highlight.js");
const maths = lazily<typeof import("./extras/maths")>("./maths.js");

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
  for (const pre of fragment.querySelectorAll("pre")) frameCode(pre);
  for (const table of fragment.querySelectorAll("table")) {
    const frame = make("div", { className: "table", tabIndex: 0 }); // so that a keyboard can scroll it
    table.replaceWith(frame);
    frame.append(table);
  }
  for (const formula of fragment.querySelectorAll("code.maths")) maths().then((module) => module?.typeset(formula));
  return [...fragment.childNodes];
}

function frameCode(pre: HTMLPreElement): void {
  const code = pre.firstElementChild;
  const language = code?.className.replace("language-", "") ?? "";
  const copy = copyButton("Copy code", () => pre.textContent);
  const frame = make("div", { className: "code" }, make("div", { className: "row" }, make("span", {}, language), copy));
  pre.replaceWith(frame);
  frame.append(Object.assign(pre, { tabIndex: 0 }));
  if (!code || !language) return;
  highlighting().then((module) => {
    const html = module?.highlight(code.textContent, language);
    const spans = html && DOMPurify.sanitize(html, { ...SPANS, RETURN_DOM_FRAGMENT: true });
    if (spans) code.replaceChildren(spans);
  });
}

function lazily<Module>(file: string): () => Promise<Module | undefined> {
  let module: Promise<Module | undefined> | undefined;
  return () => {
    module ??= import(new URL(file, import.meta.url).href).catch(() => undefined);
    return module;
  };
}
