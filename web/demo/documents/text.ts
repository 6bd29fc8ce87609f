/** A text file's bytes as a string, however an editor saved them. */

// biome-ignore lint/suspicious/noControlCharactersInRegex: all but white space, and the bell, backspace and escape of logs
const BINARY = /[\0-\x06\x0e-\x19\x1c-\x1f]/;
const SAMPLE_BYTES = 4096;
const SAVE_AGAIN = "Save it as UTF-8, and attach it again";

export function decodeText(bytes: Uint8Array): string {
  const sample = bytes.subarray(0, SAMPLE_BYTES);
  const encoding = encodingOf(sample);
  if (BINARY.test(new TextDecoder(encoding).decode(sample))) throw notText();
  let text: string;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes); // which drops a byte order mark
  } catch {
    throw new Error(`its text is not valid ${encoding}. ${SAVE_AGAIN}`);
  }
  if (BINARY.test(text)) throw notText();
  return text.replace(/\r\n?/g, "\n");
}

function encodingOf(sample: Uint8Array): string {
  const start = String.fromCharCode(...sample.subarray(0, 4));
  if (["\xff\xfe\0\0", "\0\0\xfe\xff"].includes(start)) throw new Error(`its text is UTF-32. ${SAVE_AGAIN}`);
  if (start.startsWith("\xff\xfe")) return "UTF-16LE";
  if (start.startsWith("\xfe\xff")) return "UTF-16BE";
  // With no mark, UTF-16 shows by the zero beside each Latin letter.
  const mostlyZero = (side: number) => sample.filter((byte, at) => at % 2 === side && !byte).length > sample.length / 4;
  if (mostlyZero(1)) return "UTF-16LE";
  return mostlyZero(0) ? "UTF-16BE" : "UTF-8";
}

function notText(): Error {
  return new Error("it is a binary file. Text, Markdown and PDF files can be attached");
}
