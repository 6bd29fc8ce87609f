/** Shows what an answer was given of the chat's files. */

import { make } from "../dom";
import type { Source } from "../store/database";

export function placeOf({ name, page }: Source): string {
  return page ? `${name}, page ${page}` : name;
}

export function drawSources(sources: Source[]): HTMLElement {
  const names = [...new Set(sources.map(({ name }) => name))].join(", ");
  if (sources.every(({ text }) => !text)) return make("p", {}, `Given the whole of ${names}`);
  const quotes = sources.map((source) =>
    make("figure", {}, make("figcaption", {}, placeOf(source)), make("blockquote", { dir: "auto" }, source.text ?? "")),
  );
  const count = sources.length === 1 ? "1 passage" : `${sources.length} passages`;
  return make("details", {}, make("summary", {}, `Given ${count} of ${names}`), ...quotes);
}
