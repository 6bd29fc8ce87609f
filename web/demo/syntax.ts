/** Markdown as models write it: with maths, and with code and HTML that they did not fence. */

import { Marked, type Token, type TokenizerAndRendererExtension } from "marked";

const TAG = /^<\/?[a-z][\w-]*(\s[^<>]*)?\/?>/i;
const DUNDER = /^__\w+__/;
const LONE_TILDE = /^~(?!~)/; // "~5 to ~10"
const OPERATOR = /^\*+(?=[\w(])/; // straight after an operand, as in 2*3*4
const OPERAND_END = /[a-z\d)\]]$/i;
const LINE_BREAK = /^<br\s*\/?>$/i;

const DISPLAY_MATHS = /^(?:\$\$([\s\S]+?)\$\$|\\\[([\s\S]+?)\\\])/;
const MATHS_BLOCK = /^ {0,3}(?:\$\$((?:(?!\$\$)[\s\S])+)\$\$|\\\[((?:(?!\\\])[\s\S])+)\\\]) *(?:\n|$)/;
const RUNS_INTO_MATHS = /^(?:.+\n)+? {0,3}(?:\$\$|\\\[) *\n/;
// Dollars hug a formula, and no letter or digit follows it. That leaves "$5 and $10" and "$HOME/$USER" alone.
const INLINE_MATHS = /^(?:\\\((.+?)\\\)|\$([^\s$`](?:[^$`\n]*[^\s$`\\])?)\$(?![\w{]))/;

/** What Markdown would swallow. */
const literal: TokenizerAndRendererExtension = {
  name: "literal",
  level: "inline",
  tokenizer(source, before) {
    const afterOperand = OPERAND_END.test(before.at(-1)?.raw.slice(-1) ?? "");
    const patterns = afterOperand ? [TAG, DUNDER, LONE_TILDE, OPERATOR] : [TAG, DUNDER, LONE_TILDE];
    const raw = patterns.map((pattern) => pattern.exec(source)?.[0]).find(Boolean);
    return raw ? { type: "literal", raw } : undefined;
  },
  renderer: ({ raw }) => escaped(raw),
};

const inlineMaths: TokenizerAndRendererExtension = {
  name: "maths",
  level: "inline",
  start: (source) => source.match(/\$/)?.index,
  tokenizer: (source) => mathsToken(DISPLAY_MATHS.exec(source), true) ?? mathsToken(INLINE_MATHS.exec(source), false),
  renderer: ({ tex, display }) => `<code class="maths${display ? " display" : ""}">${escaped(tex)}</code>`,
};

/** Found before other blocks, because a formula's lines can look like a list or a heading's underline. */
const mathsBlock: TokenizerAndRendererExtension = {
  name: "mathsBlock",
  level: "block",
  start: (source) => source.match(/\n {0,3}(\$\$|\\\[) *\n/)?.index,
  tokenizer: (source) => mathsToken(MATHS_BLOCK.exec(source), true),
};

// HTML is not parsed, so it shows as the text that it is. An image becomes a link, which fetches nothing.
export const markdown = new Marked({
  breaks: true,
  extensions: [literal, inlineMaths, mathsBlock],
  tokenizer: {
    html: () => undefined,
    tag: () => undefined,
    lheading: (source) => (RUNS_INTO_MATHS.test(source) ? undefined : false), // false leaves it to marked
  },
  renderer: {
    text: (token) => ("tokens" in token && token.tokens ? false : escaped(token.text)), // &lt; stays as it was written
    image(image) {
      return this.link({ ...image, type: "link" });
    },
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
    tablecell(cell) {
      // A cell has no other way to break a line.
      const isBreak = ({ type, raw }: Token) => type === "literal" && LINE_BREAK.test(raw);
      cell.tokens = cell.tokens.map((token) => (isBreak(token) ? { type: "br", raw: token.raw } : token));
      return false;
    },
  },
});

function mathsToken(match: RegExpExecArray | null, display: boolean) {
  return match ? { type: "maths", raw: match[0], tex: match[1] ?? match[2], display } : undefined;
}

function escaped(text: string): string {
  return text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);
}
