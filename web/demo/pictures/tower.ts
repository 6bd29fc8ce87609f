/** The wait for a model's vision tower. */

import type { LoadProgress } from "../../client/index";
import { WebggufError } from "../../errors";
import type { Activity, Job } from "../activity";
import { bytes } from "../status";

const POLL_MS = 250;
const PATIENCE_MS = 4000;

/** From webgguf/browser/projector_routes.py. */
type Status =
  ({ state: "working" } & LoadProgress) | { state: "failed"; message: string } | { state: "ready" | "absent" };

/** `webgguf web` fetches or converts a projector when it is first asked. With the server gone, the cache may have it. */
export async function awaitProjector(statusUrl: string, { signal, show }: Job): Promise<void> {
  for (;;) {
    const asked = fetch(statusUrl, { signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]) });
    const status: Status | undefined = await asked.then((response) => response.json()).catch(() => undefined);
    signal.throwIfAborted();
    if (status?.state === "failed") throw new Error(status.message);
    if (status?.state === "absent") {
      throw new WebggufError("UnsupportedError", "this model does not take images without its mmproj file");
    }
    if (status?.state !== "working") return;
    show(activityOf(status));
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

export function activityOf({ stage, done, total }: LoadProgress): Activity {
  const doing = stage === "Downloading" ? "Downloading the vision tower" : stage;
  const amount = stage.startsWith("Reading")
    ? `${Math.floor((100 * done) / total)}%`
    : `${bytes(done)} of ${bytes(total)}`;
  return done < total ? { text: `${doing}: ${amount}`, done, total } : { text: `${doing}…` };
}
