import type { LoadOptions } from "../client/index";
import { start } from "../client/start";
import { messageOf } from "../errors";
import { openUrl } from "../sources/http";
import { openParts } from "../sources/parts";
import { bytes } from "./status";

/** No browser tells how much memory a GPU has. So a worker reads the header, and really allocates the model. */
export async function judgeFit(url: string, options: LoadOptions): Promise<{ fits: boolean; summary: string }> {
  const source = await openParts(url, openUrl);
  source.close();
  const lines = [`${source.name} is ${bytes(source.size)}.`];
  let fits = false;
  try {
    const doubts: string[] = [];
    const { connection, info } = await start("rehearse", url, { ...options, onWarning: (text) => doubts.push(text) });
    connection.close("the rehearsal is over");
    // Where memory is shared with the system, an allocation can succeed and still not be there when it is used.
    fits = doubts.length === 0;
    lines.push(
      `It ${fits ? "fits" : "may not fit"}: it takes ${bytes(info.deviceBytes)} of memory on ${info.adapter}.`,
      ...doubts,
      "A browser does not reveal its GPU's memory, so this assumes that it shares the system's.",
    );
  } catch (error) {
    if ((error as Error).name !== "DeviceError") throw error;
    lines.push(`It does not fit: ${messageOf(error)}`);
  }
  const { quota = Infinity, usage = 0 } = (await navigator.storage?.estimate()) ?? {};
  if (source.size > quota - usage) lines.push("The browser may lack room to keep it for next time.");
  return { fits, summary: lines.join("\n") };
}
