import hljs from "highlight.js/lib/common";

/** Gives HTML, or nothing for a language that it does not know. */
export function highlight(code: string, language: string): string | undefined {
  return hljs.getLanguage(language) && hljs.highlight(code, { language, ignoreIllegals: true }).value;
}
