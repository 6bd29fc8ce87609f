// Vercel's AI SDK against the server that the environment names. It sends no telemetry unless it is given a tracer.
import { createAnthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

globalThis.AI_SDK_LOG_WARNINGS = false;
const place = z.object({ city: z.string() });
const tools = { weather: tool({ inputSchema: place, execute: ({ city }) => `Sun in ${city}` }) };
const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });
const models = { responses: openai("local"), chat: openai.chat("local"), messages: anthropic("local") };
const providerOptions = { anthropic: { structuredOutputMode: "outputFormat" } };

const results = {};
for (const [api, model] of Object.entries(models)) {
  const request = { model, tools, prompt: "Weather?", stopWhen: stepCountIs(3), maxRetries: 0 };
  let streamed = "";
  for await (const text of streamText(request).textStream) streamed += text;
  const typed = await generateText({ model, prompt: "In JSON?", output: Output.object({ schema: place }), providerOptions });
  results[api] = { whole: (await generateText(request)).text, streamed, object: typed.output };
}
console.log(JSON.stringify(results));
