const HASHED_BYTES = 16 << 20; // at a time, since the browser's hash cannot stream

/** The first 16 bytes, in hex, of the SHA-256 of the SHA-256s of each 16 MiB. */
export async function digestOf(file: Blob): Promise<string> {
  const digests: ArrayBuffer[] = [];
  for (let at = 0; at < file.size; at += HASHED_BYTES) digests.push(await sha256(file.slice(at, at + HASHED_BYTES)));
  const digest = new Uint8Array(await sha256(new Blob(digests)), 0, 16);
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

async function sha256(blob: Blob): Promise<ArrayBuffer> {
  return crypto.subtle.digest("SHA-256", await blob.arrayBuffer());
}
