// Renders one part of a message.
import { getToolName, isToolUIPart } from "ai";

export function Part({ part, ...props }) {
  if (isToolUIPart(part)) return <ToolCard part={part} {...props} />;
  switch (part.type) {
    case "text":
      return <p>{part.text}</p>;
    case "reasoning":
      return <p className="note">{part.text}</p>;
    case "source-url":
      return <a href={part.url}>{part.title}</a>;
    case "file":
      return part.mediaType.startsWith("image/") ? (
        <img src={part.url} alt={part.filename ?? "Image"} />
      ) : (
        <a href={part.url} download={part.filename ?? ""}>
          {part.filename ?? "Download"}
        </a>
      );
  }
}

function ToolCard({ part, isLatest, isBusy, onDecision }) {
  const status = getToolStatus(part, isLatest, isBusy);
  const sendDecision = (approved) => onDecision({ id: part.approval.id, approved });
  return (
    <section className="tool" data-status={status}>
      <h2>
        <code>{getToolName(part)}</code>
        <span>{status}</span>
      </h2>
      <dl>
        {Object.entries(part.input).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{typeof value === "string" ? value : JSON.stringify(value)}</dd>
          </div>
        ))}
      </dl>
      {part.output != null && (
        <details>
          <summary>Result</summary>
          <pre>{JSON.stringify(part.output, null, 2)}</pre>
        </details>
      )}
      {status === "Needs approval" && (
        <footer>
          <button className="primary" disabled={isBusy} onClick={() => sendDecision(true)}>
            Approve
          </button>
          <button disabled={isBusy} onClick={() => sendDecision(false)}>
            Deny
          </button>
        </footer>
      )}
    </section>
  );
}

function getToolStatus({ state, approval }, isLatest, isBusy) {
  if (state === "output-available") return "Done";
  if (state === "output-error") return "Failed";
  if (approval?.approved === false) return "Denied";
  // A new message cancels the pending calls.
  if (state === "approval-requested") return isLatest ? "Needs approval" : "Cancelled";
  if (isLatest && isBusy) return "Running";
  return approval ? "Approved" : "Interrupted";
}
