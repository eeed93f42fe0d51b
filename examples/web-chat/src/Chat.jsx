// The chat. Its messages hold the conversation tokens, so the function stores no session.
import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { useRef, useState } from "react";
import { Part } from "./Part.jsx";

export function Chat({ api, idToken, onSignIn }) {
  const [draft, setDraft] = useState("");
  const idTokenRef = useRef();
  idTokenRef.current = idToken; // Each request reads the latest, because it is renewed.
  const { messages, status, error, sendMessage, regenerate, stop, addToolApprovalResponse } =
    useChat({
      transport: new DefaultChatTransport({
        api,
        headers: () => ({ Authorization: `Bearer ${idTokenRef.current}` }),
        prepareSendMessagesRequest: ({ id, body, messages }) => ({
          body: { ...body, id, messages: messages.map(omitRedundantParts) },
        }),
      }),
      sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
    });
  const isBusy = status === "submitted" || status === "streaming";
  const lastMessage = messages.at(-1);

  function submitDraft(event) {
    event.preventDefault();
    if (isBusy || !draft.trim()) return;
    sendMessage({ text: draft });
    setDraft("");
  }

  function renderErrorAction() {
    if (error.statusCode === 401) return <button onClick={onSignIn}>Sign in again</button>;
    if (lastAssistantMessageIsCompleteWithApprovalResponses({ messages })) {
      return <button onClick={() => sendMessage()}>Retry</button>; // A decision applies only once.
    }
    // A failed answer with a token may have had a side effect, which regenerating would repeat.
    const { conversation, checkpoints } = lastMessage.metadata ?? {};
    return !conversation && !checkpoints && <button onClick={() => regenerate()}>Retry</button>;
  }

  return (
    <>
      <main className="chat">
        <div role="log">
          {!lastMessage && <p className="note">Try “Where is order 1042?”, then “Refund $20.”</p>}
          {messages.map((message) => (
            <article key={message.id} className={message.role}>
              {message.parts.map((part, index) => (
                <Part
                  key={index}
                  part={part}
                  isLatest={message === lastMessage}
                  isBusy={isBusy}
                  onDecision={addToolApprovalResponse}
                />
              ))}
            </article>
          ))}
          {status === "submitted" && <p className="note">Working…</p>}
          {error && (
            <div role="alert">
              <p>{describeError(error)}</p>
              {renderErrorAction()}
            </div>
          )}
        </div>
      </main>
      <form onSubmit={submitDraft}>
        <input
          aria-label="Message"
          placeholder="Ask about an order"
          autoFocus
          value={draft}
          onChange={(event) => setDraft(event.target.value)}
        />
        {isBusy ? (
          <button key="stop" type="button" onClick={stop}>
            Stop
          </button>
        ) : (
          <button className="primary" disabled={!draft.trim()}>
            Send
          </button>
        )}
      </form>
    </>
  );
}

/** Omits the parts of an earlier answer, such as images, because its token already holds them. */
function omitRedundantParts(message, index, messages) {
  const isRedundant = message.metadata?.conversation && index < messages.length - 1;
  return isRedundant ? { ...message, parts: [] } : message;
}

/** Returns the `detail` of an HTTP error's problem, or else the error's own message. */
function describeError(error) {
  try {
    return JSON.parse(error.message).detail ?? error.message;
  } catch {
    return error.message;
  }
}
