// Calls the tool at the URL with one client of each kind, and prints what each received.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as OldClient } from "sdk-2025-03-26/client/index.js";
import { StreamableHTTPClientTransport as OldTransport } from "sdk-2025-03-26/client/streamableHttp.js";

const url = new URL(process.argv[2]);
const info = { name: "test", version: "1" };

async function callTool(client, transport, ...resultSchema) {
  await client.connect(transport);
  const [{ name }] = (await client.listTools()).tools;
  const progress = [];
  const options = { onprogress: ({ message }) => progress.push(message) };
  const params = { name, arguments: { message: "hi" } };
  const result = await client.callTool(params, ...resultSchema, options);
  const version = client.getNegotiatedProtocolVersion?.() ?? null;
  await client.close();
  return { version, progress, result };
}

const calls = [await callTool(new OldClient(info), new OldTransport(url), undefined)];
for (const mode of ["legacy", "auto", { pin: "2026-07-28" }]) {
  const client = new Client(info, { versionNegotiation: { mode } });
  calls.push(await callTool(client, new StreamableHTTPClientTransport(url)));
}
console.log(JSON.stringify(calls));
