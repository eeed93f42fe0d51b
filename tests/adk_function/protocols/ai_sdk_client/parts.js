// Plays streamed turns through the AI SDK's OpenAI provider, as useChat and its back end do, and
// prints the parts of each answer. The argument is a JSON list of conversations:
// {store, turns: [{url, text, approved, stopAtToken}]}. `approved` decides the pending calls, and
// `stopAtToken` aborts the request when that many conversation tokens have arrived.
import { createOpenAI } from "@ai-sdk/openai";
import { convertToModelMessages, readUIMessageStream, streamText, tool, jsonSchema } from "ai";

async function playTurn(messages, store, { url, text, approved, stopAtToken }) {
  const result = { executedCalls: [], errors: [] };
  if (text) messages.push({ role: "user", parts: [{ type: "text", text }] });
  let answer = text ? undefined : messages.at(-1);
  for (const part of answer?.parts.filter(({ state }) => state === "approval-requested") ?? []) {
    Object.assign(part, { state: "approval-responded", approval: { ...part.approval, approved } });
  }
  // The client has a tool with the same name as one of the agent's, and must not run it.
  const execute = (input) => result.executedCalls.push(input);
  const controller = new AbortController();
  const stream = streamText({
    model: createOpenAI({ baseURL: url, apiKey: "identity-token" })("worker"),
    providerOptions: { openai: { store } },
    tools: { book_flight: tool({ inputSchema: jsonSchema({ type: "object" }), execute }) },
    messages: await convertToModelMessages(messages, { ignoreIncompleteToolCalls: true }),
    abortSignal: controller.signal,
    onError: ({ error }) => void result.errors.push(error.message),
  }).toUIMessageStream();
  for await (answer of readUIMessageStream({ stream, message: structuredClone(answer) })) {
    const tokens = answer.parts.filter(
      (part) => part.state === "done" && part.providerMetadata?.openai.reasoningEncryptedContent,
    );
    if (tokens.length === stopAtToken) controller.abort();
  }
  if (!text) messages.pop();
  if (answer) messages.push(answer);
  return structuredClone({ ...result, parts: answer?.parts ?? [] });
}

const results = [];
for (const { store, turns } of JSON.parse(process.argv[2])) {
  const messages = [];
  for (const turn of turns) results.push(await playTurn(messages, store, turn));
}
console.log(JSON.stringify(results));
