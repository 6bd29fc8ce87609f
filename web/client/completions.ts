import type { Connection } from "./connection";
import { withImagesApart } from "./images";
import type { ChatCompletionRequest, ChatCompletions } from "./openai";

export function chatCompletions(connection: Connection): ChatCompletions {
  async function create(body: ChatCompletionRequest, { signal }: { signal?: AbortSignal | null } = {}) {
    const controller = new AbortController();
    const either = AbortSignal.any([controller.signal, ...(signal ? [signal] : [])]);
    const { messages, blobs } = await withImagesApart(body?.messages);
    const replies = connection.call(
      "chat_completion",
      { body: messages ? { ...body, messages } : body },
      blobs,
      either,
    );
    // A bad request rejects here, as it does with OpenAI's client, and not in the loop.
    const first = await replies.next();
    if (!body.stream) {
      await replies.return(undefined);
      return first.value[1];
    }
    async function* chunks() {
      try {
        for (let reply = first; !reply.done; reply = await replies.next()) yield reply.value[1];
      } catch (error) {
        if (!controller.signal.aborted) throw error;
      } finally {
        await replies.return(undefined);
      }
    }
    return Object.assign(chunks(), { controller });
  }
  return { create };
}
