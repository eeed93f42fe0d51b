// Plays turns with Vercel's AI SDK at its default settings, and prints what each gave.
// The argument is a JSON list of conversations: {stream, store, turns: [{url, text, keep}]}.
// `keep` is how many messages stay before the turn, as when the user edits an earlier one.
import { createOpenAI } from "@ai-sdk/openai";
import { convertToModelMessages, generateText, readUIMessageStream, streamText } from "ai";

async function plain(options, messages, text) {
  messages.push({ role: "user", content: text });
  const result = await generateText({ ...options, messages });
  messages.push(...result.response.messages);
  return { text: result.text, sources: result.sources.map((source) => source.url) };
}

// The path of useChat: the browser keeps UI messages, and the back end converts them.
async function streamed(options, messages, text) {
  messages.push({ role: "user", parts: [{ type: "text", text }] });
  let answer, error;
  const result = streamText({
    ...options,
    messages: await convertToModelMessages(messages),
    onError: (event) => void (error = event.error.message),
  });
  const stream = result.toUIMessageStream({ sendSources: true });
  for await (answer of readUIMessageStream({ stream }));
  if (answer) messages.push(answer);
  const parts = (type) => (answer?.parts ?? []).filter((part) => part.type === type);
  return {
    text: parts("text").map((part) => part.text).join(""),
    sources: parts("source-url").map((part) => part.url),
    error,
  };
}

const results = [];
for (const { stream, store, turns } of JSON.parse(process.argv[2])) {
  const messages = [];
  for (const { url, text, keep } of turns) {
    messages.length = keep ?? messages.length;
    const model = createOpenAI({ baseURL: url, apiKey: "identity-token" })("worker");
    const options = { model, providerOptions: { openai: { store, user: "ann" } } };
    const turn = (stream ? streamed : plain)(options, messages, text);
    results.push(await turn.catch((error) => ({ error: error.message })));
  }
}
console.log(JSON.stringify(results));
