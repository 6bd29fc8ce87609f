/** The shapes of OpenAI's chat completions. webgguf/server/chat checks and makes them, as it does for the server. */

import type { ContentPart, Tool, ToolChoice } from "./types";

export interface ChatCompletionRequest {
  messages: ChatCompletionMessageParam[];
  /** Not looked at: the model is the one that was loaded. */
  model?: string;
  stream?: boolean | null;
  stream_options?: { include_usage?: boolean } | null;
  max_completion_tokens?: number | null;
  max_tokens?: number | null;
  n?: number | null;
  seed?: number | null;
  stop?: string | string[] | null;
  temperature?: number | null;
  top_p?: number | null;
  presence_penalty?: number | null;
  frequency_penalty?: number | null;
  logit_bias?: Record<string, number> | null;
  logprobs?: boolean | null;
  top_logprobs?: number | null;
  response_format?:
    | { type: "text" }
    | { type: "json_object"; schema?: object | string }
    | {
        type: "json_schema";
        json_schema: { name?: string; description?: string; schema: object; strict?: boolean | null };
      };
  tools?: Tool[];
  tool_choice?: ToolChoice;
  parallel_tool_calls?: boolean;
  reasoning_effort?: string | null;
  user?: string;
  top_k?: number;
  min_p?: number;
  repetition_penalty?: number;
  grammar?: string;
  continue_final_message?: boolean;
  add_generation_prompt?: boolean;
  chat_template_kwargs?: Record<string, unknown>;
}

export interface ChatCompletionMessageParam {
  role: "system" | "developer" | "user" | "assistant" | "tool";
  content?: string | ContentPart[] | null;
  name?: string;
  reasoning_content?: string;
  tool_calls?: ChatCompletionToolCall[];
  tool_call_id?: string;
}

export interface ChatCompletionToolCall {
  id: string;
  type: "function";
  /** `arguments` is an object in JSON. */
  function: { name: string; arguments: string };
}

export interface ChatCompletionMessage {
  role: "assistant";
  content: string | null;
  refusal: null;
  reasoning_content?: string;
  tool_calls?: ChatCompletionToolCall[];
}

export interface ChatCompletion extends Head {
  object: "chat.completion";
  choices: (Choice & { message: ChatCompletionMessage; finish_reason: FinishReason })[];
  usage: CompletionUsage;
}

export interface ChatCompletionChunk extends Head {
  object: "chat.completion.chunk";
  /** Empty in the chunk that has `usage`. */
  choices: (Choice & { delta: Delta; finish_reason: FinishReason | null })[];
  usage?: CompletionUsage | null;
}

/** Leaving the loop ends the answer, and so does aborting `controller`. */
export interface ChatCompletionStream extends AsyncIterable<ChatCompletionChunk> {
  controller: AbortController;
}

export interface CompletionUsage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  prompt_tokens_details: { cached_tokens: number };
}

export interface ChatCompletions {
  create(body: ChatCompletionRequest & { stream: true }, options?: Options): Promise<ChatCompletionStream>;
  create(body: ChatCompletionRequest & { stream?: false | null }, options?: Options): Promise<ChatCompletion>;
  create(body: ChatCompletionRequest, options?: Options): Promise<ChatCompletion | ChatCompletionStream>;
}

type Options = { signal?: AbortSignal | null };
type FinishReason = "stop" | "length" | "tool_calls";
type Scored = { token: string; logprob: number; bytes: number[] };

interface Head {
  id: string;
  created: number;
  model: string;
}

interface Choice {
  index: number;
  logprobs: { content: (Scored & { top_logprobs: Scored[] })[]; refusal: null } | null;
}

interface Delta {
  role?: "assistant";
  content?: string | null;
  reasoning_content?: string;
  tool_calls?: (ChatCompletionToolCall & { index: number })[];
}
