/** How much can be attached. */

export const MOST_FILES = 20; // in one chat
export const MOST_BYTES = 50e6;
export const MOST_PAGES = 2000;
const MOST_CHARACTERS = 2e6;

export function checkLength(characters: number): void {
  if (characters <= MOST_CHARACTERS) return;
  throw new Error(`its text is longer than the limit of ${MOST_CHARACTERS.toLocaleString("en")} characters`);
}
