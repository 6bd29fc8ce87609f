import katex from "katex";

const MAX_SIZE_EM = 20;

const href = new URL("./maths.css", import.meta.url).href;
await new Promise((onload, onerror) => {
  document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href, onload, onerror }));
});

/** Draws the TeX that an element holds. Untrusted, as here, KaTeX makes no links and fetches no images. */
export function typeset(source: Element): void {
  const formula = document.createElement("span");
  const displayMode = source.classList.contains("display");
  try {
    katex.render(source.textContent, formula, { displayMode, trust: false, strict: false, maxSize: MAX_SIZE_EM });
  } catch {
    return; // what is not TeX stays as it was written
  }
  source.replaceChildren(...formula.childNodes);
  source.classList.add("typeset");
}
