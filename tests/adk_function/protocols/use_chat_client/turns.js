// Runs turns with `Chat`, the class behind `useChat`, and prints the chat's state after each.
// The argument is a JSON list of turns. Each has a `url`, and one of:
//   text, with optional `files`, and `edit`, the index of the user turn that it replaces;
//   decisions, one boolean for each pending approval;
//   retry, which calls sendMessage() with no message;
//   nothing, which regenerates the last answer.
// `stopAt` stops the turn when the answer's JSON contains that string.
import { Chat } from "@ai-sdk/react";
import { DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";

let turn, result, finishTurn;
const chat = new Chat({
  transport: new DefaultChatTransport({
    fetch: (_, init) => {
      result.requestCount++;
      return fetch(turn.url, init);
    },
  }),
  sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  onToolCall: ({ toolCall }) => void result.clientToolCalls.push(toolCall),
  onData: ({ type, data }) => type === "data-result" && (result.outcome = data),
  onFinish: () => finishTurn(),
});
chat["~registerMessagesCallback"](() => {
  if (turn.stopAt && JSON.stringify(chat.lastMessage).includes(turn.stopAt)) chat.stop();
});

async function startTurn({ text, files, edit, decisions, retry }) {
  if (decisions) {
    const parts = chat.lastMessage.parts.filter((part) => part.state === "approval-requested");
    for (const [index, approved] of decisions.entries()) {
      await chat.addToolApprovalResponse({ id: parts[index].approval.id, approved });
    }
  } else if (text) {
    const messageId = chat.messages.filter((message) => message.role === "user")[edit]?.id;
    await chat.sendMessage({ text, files, messageId });
  } else {
    await (retry ? chat.sendMessage() : chat.regenerate());
  }
}

const results = [];
for (turn of JSON.parse(process.argv[2])) {
  result = { requestCount: 0, clientToolCalls: [] };
  const { promise, resolve } = Promise.withResolvers();
  finishTurn = resolve;
  await Promise.all([startTurn(turn), promise]);
  await new Promise(setImmediate); // An automatic request would start now.
  const { messages, status, error } = chat;
  results.push(structuredClone({ ...result, messages, status, error: error?.message }));
}
console.log(JSON.stringify(results));
