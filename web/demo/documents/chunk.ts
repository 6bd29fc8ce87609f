/** Cuts text into passages that end where the writing does, and overlap so that a cut hides no sentence. */

import type { Span } from "../store/database";

/** In UTF-8, whose length follows the count of tokens in any script. This is about 170 tokens of English. */
const PASSAGE_BYTES = 720;
const OVERLAP = 0.25;
/** Best first: a paragraph, a sentence, a line, a word. */
const BREAKS = [/\n\s*\n/g, /[.!?]["'”’)]?\s|[。！？]/g, /\n/g, /\s/g];

const utf8 = new TextEncoder();

/** No passage runs on to another page. */
export function chunk(pages: string[]): Span[] {
  return pages.flatMap((text, page) => cut(text, { page, start: 0, end: text.length }, PASSAGE_BYTES));
}

/** For a passage that has more tokens than the encoder takes. */
export function halve(pages: string[], span: Span): Span[] {
  const text = pages[span.page] ?? "";
  return cut(text, span, Math.max(8, Math.ceil(0.6 * utf8.encode(textAt(pages, span)).length)));
}

export function textAt(pages: string[], { page, start, end }: Span): string {
  return pages[page]?.slice(start, end) ?? "";
}

function cut(text: string, { page, start: first, end: last }: Span, bytes: number): Span[] {
  const spans: Span[] = [];
  const room = new Uint8Array(bytes);
  for (let start = first, covered = first; covered < last; ) {
    const reach = start + utf8.encodeInto(text.slice(start, Math.min(last, start + bytes + 1)), room).read;
    const middle = Math.max(covered, Math.floor((start + reach) / 2));
    const end = reach === last ? last : (breaksIn(text, middle, reach).at(-1) ?? reach);
    const passage = text.slice(start, end);
    if (text.slice(covered, end).trim()) {
      spans.push({ page, start: end - passage.trimStart().length, end: start + passage.trimEnd().length });
    }
    start = breaksIn(text, end - Math.floor(OVERLAP * passage.length), end - 2)[0] ?? end;
    covered = end;
  }
  return spans;
}

/** The places just after each break, of the best kind that there is. */
function breaksIn(text: string, from: number, to: number): number[] {
  const part = text.slice(from, Math.max(from, to));
  const places = BREAKS.map((kind) => [...part.matchAll(kind)].map((found) => from + found.index + found[0].length));
  return places.find((found) => found.length > 0) ?? [];
}
