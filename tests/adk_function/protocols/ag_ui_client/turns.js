// Plays turns with the real client, and prints what it holds after each.
// The argument is a JSON list of {url, text, edit, stopAt}. `edit` is the number of the user's
// message to replace, and a turn without text regenerates the last answer. `stopAt` presses Stop
// when so many sealed values have arrived. `approved` resolves the pending interrupts instead of
// sending a message, and any other turn cancels them, as the client requires.
import { HttpAgent } from "@ag-ui/client";

console.warn = console.error = () => {};
const agent = new HttpAgent({ url: "", initialState: { note: "from the client" } });
const after = [];
for (const [index, turn] of JSON.parse(process.argv[2]).entries()) {
  const { url, text, edit, stopAt, approved } = turn;
  const isDecision = approved !== undefined;
  agent.url = url;
  const asked = agent.messages.flatMap((message, at) => (message.role === "user" ? [at] : []));
  const messageCount = text ? asked[edit] : asked.at(-1) + 1;
  if (!isDecision) agent.setMessages(agent.messages.slice(0, messageCount));
  if (text) agent.addMessage({ id: `user-${index}`, role: "user", content: text });
  const seen = { steps: [], error: null };
  const tools = [{ name: "confetti", description: "A front-end tool.", parameters: {} }];
  const answer = isDecision
    ? { status: "resolved", payload: { approved } }
    : { status: "cancelled" };
  const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...answer }));
  let values = 0;
  await agent.runAgent(
    { tools, forwardedProps: { user_id: "ann" }, ...(resume.length && { resume }) },
    {
      onRunFinishedEvent: (result) => void (seen.unansweredCalls = result.pendingToolCallIds),
      onStepFinishedEvent: ({ event }) => void seen.steps.push(event.stepName),
      onRunErrorEvent: ({ event }) => void (seen.error = event.code),
      // A snapshot follows each value.
      onStateSnapshotEvent: () => void (++values === stopAt && setTimeout(() => agent.abortRun())),
    },
  ).catch((error) => void (seen.error = error.message));
  const { messages, state, pendingInterrupts } = agent;
  after.push(structuredClone({ ...seen, messages, state, pendingInterrupts }));
}
console.log(JSON.stringify(after));
