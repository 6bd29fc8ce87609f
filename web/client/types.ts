/** A URL or a Hub name, a file, or several files: the parts of a split model, and a model's mmproj file. */
export type ModelSource = string | URL | Blob | File[] | FileList;

export interface LoadOptions {
  backend?: "auto" | "webgpu" | "wasm";
  /** For `wasm`, which has only one unless the page is cross-origin isolated. */
  threads?: number;
  context?: number;
  precision?: "auto" | "f16" | "f32";
  /** The KV cache's type, in place of the precision's. */
  kvType?: "auto" | "f16" | "f32" | "q8_0";
  /** How many layers go on the GPU, with the rest on WASM. The default is all. */
  gpuLayers?: number | "auto" | "dense";
  /** How many answers share each step, each with its own context. More wait their turn. The default is 1. */
  parallel?: number;
  /** Save what the model reads under this name in the origin private file system, and reuse it in later loads. */
  promptCache?: string;
  /** What guesses tokens ahead, for speed alone: one of these, or the URL or Hub name of a smaller model. */
  draft?: "auto" | "lookup" | "off" | (string & {});
  /** The vision tower, fetched at the first image. The default is the one among the model's files, or in its Hub repo. */
  mmproj?: string | URL | Blob;
  /** About how many tokens an image may take. Fewer are faster and show less detail. The default is the model's usual. */
  maxImageTokens?: number;
  /** The text of a Jinja template, in place of the model's own. */
  chatTemplate?: string;
  /** A LoRA adapter: a GGUF file, or peft's two files or their folder's URL. Or several by name, for a request to pick from. */
  lora?: ModelSource | Record<string, ModelSource>;
  /** Keep a model that comes from a URL in the origin private file system. The default is true. */
  cache?: boolean;
  /** Where Hub names are looked up. The default is https://huggingface.co. */
  hub?: string;
  /** Hears what does not stop a load, such as a full cache. The default is `console.warn`. */
  onWarning?: (message: string) => void;
  onProgress?: (progress: LoadProgress) => void;
  signal?: AbortSignal;
}

export interface LoadProgress {
  stage: string;
  done: number;
  /** 0 while the stage's length is unknown. */
  total: number;
}

export interface GenerateOptions {
  maxTokens?: number;
  temperature?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  repetitionPenalty?: number;
  presencePenalty?: number;
  frequencyPenalty?: number;
  /** What to add to the logits of these token ids, from -100 to 100. */
  logitBias?: Record<number, number>;
  /** Give each token's log-probability, with this many alternatives, up to 20. */
  logprobs?: number;
  seed?: number;
  stop?: string[];
  /** The answer is JSON that satisfies this schema. `{ type: "object" }` is any object. */
  jsonSchema?: object;
  /** The answer follows this GBNF grammar. */
  grammar?: string;
  /** The name of one of the model's adapters. The default is the one named "default", as a lone one is. */
  lora?: string;
  /** How strongly the adapter applies. The default is 1, and 0 turns it off. */
  loraScale?: number;
  signal?: AbortSignal;
}

export interface ChatOptions extends GenerateOptions {
  /** Drop the oldest turns when the chat outgrows the context. Without it, that is a ContextError. */
  truncate?: boolean;
  /** Extra variables for the chat template. */
  variables?: Record<string, unknown>;
  /** Functions that the model may call. With these, thinking is kept apart too. */
  tools?: Tool[];
  toolChoice?: ToolChoice;
  /** False ends the answer at its first call. */
  parallelToolCalls?: boolean;
  /** Give thinking in a piece's `thinking`, and not in its `text`. */
  splitThinking?: boolean;
  /** Go on from the last message's text, where a new turn would otherwise begin. */
  continueFinalMessage?: boolean;
  /** Hears the prompt's length, and whether turns were dropped from it, before the first piece. */
  onPrompt?: (prompt: Prompt) => void;
  /** Hears of the work on images: downloading and loading the vision tower, and reading each. */
  onProgress?: (progress: LoadProgress) => void;
}

export interface AskOptions extends ChatOptions {
  /** A system message, to go before each prompt. */
  system?: string;
}

/** A whole answer. */
export interface Reply<T = unknown> {
  text: string;
  /** With `jsonSchema`, the JSON's value. */
  parsed: T | null;
  thinking: string;
  toolCalls: ToolCall[];
  usage: Usage | null;
  finishReason: Piece["finishReason"];
  notice: string | null;
  logprobs: Logprob[];
  /** Only from `askAll`: the prompt was too long, or the JSON was cut short. */
  error: string | null;
}

export interface EmbedOptions {
  /** Adds the prefix that the model was trained with, if it has one. */
  kind?: "query" | "document";
  /** Keep only the first of each vector. */
  dimensions?: number;
  /** Give each vector a length of 1. The default is true. */
  normalize?: boolean;
  /** Cut a text that is longer than the context. Without it, that is a ContextError. */
  truncate?: boolean;
  onProgress?: (done: number, total: number) => void;
  signal?: AbortSignal;
}

export interface RerankOptions {
  topN?: number;
  truncate?: boolean;
  signal?: AbortSignal;
}

export type Ranked = [index: number, score: number];

export interface Prompt {
  tokens: number;
  notice: string | null;
}

export interface Tool {
  type: "function";
  function: { name: string; description?: string; parameters?: object; strict?: boolean | null };
}

export type ToolChoice = "auto" | "none" | "required" | { type: "function"; function: { name: string } };

export interface ToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: Record<string, unknown> };
}

/** An image file, its bytes or its `data:` URL; or pixels, such as a canvas's or an `ImageBitmap`'s. */
export type ImageSource = Blob | ArrayBuffer | Uint8Array | string | ImageBitmapSource;

export type ContentPart =
  | { type: "text"; text: string }
  | { type: "image"; image: ImageSource }
  | { type: "image_url"; image_url: { url: ImageSource; detail?: string } };

export interface Message {
  role: string;
  content: string | ContentPart[];
  /** These reach the template, so they have its names. */
  thinking?: string;
  tool_calls?: ToolCall[];
  tool_call_id?: string;
}

export interface Piece {
  text: string;
  tokens: number[];
  /** Set on the last piece, as `usage` is. */
  finishReason: "stop" | "length" | "tool_calls" | null;
  usage: Usage | null;
  /** Something that the user should be told: the context filled, or old turns were dropped. */
  notice: string | null;
  /** One for each of `tokens`, if they were asked for. */
  logprobs: Logprob[];
  thinking: string;
  /** Each is whole. */
  toolCalls: ToolCall[];
}

export interface Logprob {
  token: number;
  logprob: number;
  /** The likeliest tokens, best first. */
  top: [token: number, logprob: number][];
}

export interface Usage {
  promptTokens: number;
  cachedTokens: number;
  completionTokens: number;
  prefillS: number;
  decodeS: number;
  /** Guessed ahead and checked; and of those, the ones that were right. */
  draftedTokens: number;
  acceptedTokens: number;
}

export interface Info {
  backend: string;
  adapter: string;
  precision: string;
  context: number;
  vocabulary: number;
  deviceBytes: number;
  dispatchesPerToken: number;
  /** Why "auto" chose this back end; empty if it was asked for by name. */
  reason: string;
  gpuLayers: number;
  parallel: number;
  /** Which calls the model takes: `chat` and `complete`, or `embed`, or `rerank`. */
  task: "generate" | "embed" | "rerank";
  /** Of an embedding model's vectors. */
  dimensions: number;
  /** The names of its LoRA adapters. */
  loras: string[];
  /** Without one, only `complete` works. */
  hasChatTemplate: boolean;
  /** Whether the model was made for images. It still needs its mmproj file, which is looked for at the first one. */
  takesImages: boolean;
  /** What the file recommends in `general.sampling.*`. It applies only if it is passed as options. */
  sampling: Pick<GenerateOptions, "temperature" | "topK" | "topP" | "minP" | "repetitionPenalty">;
}
