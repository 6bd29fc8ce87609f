import { wholeModels } from "../cache/entries";
import type { LoadOptions } from "../client/index";
import { start } from "../client/start";
import { messageOf, WebggufError } from "../errors";
import { nameOf, UNKNOWN_SIZE } from "../sources/http";
import { bytes } from "./status";

export interface Verdict {
  summary: string;
  /** What the button that loads the model says. There is none for a model that cannot chat. */
  offer?: string;
}

/** No browser tells how much memory a GPU has. So a worker reads the header, and really allocates the model. */
export async function judgeFit(url: string, options: LoadOptions): Promise<Verdict> {
  const cached = (await wholeModels()).includes(url);
  const doubts: string[] = [];
  const lines: string[] = [];
  let size: number | undefined;
  let offer = "Try anyway";
  try {
    const { connection, info } = await start("rehearse", url, {
      ...options,
      onWarning: (text) => doubts.push(text),
      onProgress: ({ stage, total }) => {
        if (stage === "Reading the header") size = total;
      },
    });
    connection.close("the rehearsal is over");
    if (!info.hasChatTemplate) return { summary: `${nameOf(url)} has no chat template, so it cannot chat.` };
    // Where memory is shared with the system, an allocation can succeed and still not be there when it is used.
    const fits = doubts.length === 0;
    if (fits) offer = cached ? "Load" : "Download";
    lines.push(
      `It ${fits ? "fits" : "may not fit"}: it takes ${bytes(info.deviceBytes)} of memory on ${info.adapter}.`,
      ...doubts,
      "A browser does not reveal its GPU's memory, so this assumes that it shares the system's.",
    );
  } catch (error) {
    if (!(error instanceof WebggufError) || error.name !== "DeviceError") throw error;
    if (size === undefined) return { summary: `The page's own files did not start (${error.message}). Reload it.` };
    lines.push(`${error.kind === "OutOfMemoryError" ? "It does not fit" : "It did not start"}: ${messageOf(error)}`);
  }
  const known = size !== undefined && size < UNKNOWN_SIZE ? size : 0;
  lines.unshift(known ? `${nameOf(url)} is ${bytes(known)}.` : `The server does not tell the size of ${nameOf(url)}.`);
  const { quota = Infinity, usage = 0 } = (await navigator.storage?.estimate()) ?? {};
  if (!cached && known > quota - usage) lines.push("The browser may lack room to keep it for next time.");
  return { summary: lines.join("\n"), offer };
}
