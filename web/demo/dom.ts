/** Strings reach the page as text nodes. Only markdown.ts makes elements out of a model's text. */

const COPIED_MS = 1500;

export function byId<T extends HTMLElement = HTMLButtonElement>(id: string): T {
  return document.getElementById(id) as T;
}

export function make<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]> = {},
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function button(
  label: string,
  onclick: () => unknown,
  more: Partial<HTMLButtonElement> = {},
): HTMLButtonElement {
  return make("button", { type: "button", className: "quiet", onclick, ...more }, label);
}

export function copyButton(label: string, text: () => string): HTMLButtonElement {
  const copy = button(label, async () => {
    await navigator.clipboard.writeText(text());
    copy.textContent = "Copied";
    setTimeout(() => copy.replaceChildren(label), COPIED_MS);
  });
  return copy;
}

/** Enter submits, unless it comes with Shift or ends an input method's composition. */
export function submitOnEnter(box: HTMLTextAreaElement): void {
  box.addEventListener("keydown", (event) => {
    // Safari ends the composition before this event, and marks it only by key code 229.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    box.form?.requestSubmit();
  });
}

/** Makes a button open the file chooser of a hidden input. */
export function chooseFiles(
  opener: HTMLElement,
  input: HTMLInputElement,
  use: (first: File, ...others: File[]) => unknown,
): void {
  opener.onclick = () => input.click();
  input.onchange = () => {
    const [first, ...others] = input.files ?? [];
    input.value = "";
    if (first) use(first, ...others);
  };
}
