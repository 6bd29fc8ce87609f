/** Uses the official client as its README does, and prints what it got: `node openai_client.mjs URL KEY TOOLS`. */

import OpenAI from "../../web/node_modules/openai/index.mjs";

const [baseURL, apiKey, tools] = process.argv.slice(2);
const client = new OpenAI({ baseURL, apiKey, maxRetries: 0 });
const request = { model: "any", messages: [{ role: "user", content: "Weather?" }] };

let streamed = "";
for await (const chunk of await client.chat.completions.create({ ...request, stream: true })) {
  streamed += chunk.choices[0].delta.content ?? "";
}
const asked = [];
const run = (given) => asked.push(given) && "Sun";
const runnable = JSON.parse(tools).map((tool) => ({ ...tool, function: { ...tool.function, function: run, parse: JSON.parse } }));
const runner = client.chat.completions.runTools({ ...request, tools: runnable, stream: true });
console.log(
  JSON.stringify({
    final: await runner.finalContent(),
    asked,
    streamed,
    whole: (await client.chat.completions.create(request)).choices[0].message.content,
    text: (await client.completions.create({ model: "any", prompt: "Hi", max_tokens: 7 })).choices[0].text,
    models: (await client.models.list()).data.map(({ id }) => id),
    refused: await client.chat.completions.create({ ...request, n: 0 }).catch((error) => error.constructor.name),
  }),
);
