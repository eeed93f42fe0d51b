// Drives examples/web-chat in headless Chromium. .ci/checks/test_web_chat.py scripts the model.
// The argument is JSON: {chromium, pageUrl, proxyPort, instanceUrls, outputDirectory}.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request as forwardRequest } from "node:http";
import { chromium } from "playwright-core";

const options = JSON.parse(process.argv[2]);

// A load balancer that sends each POST to the next instance.
let postCount = 0;
await using proxy = createServer((request, response) => {
  if (request.method === "POST") postCount++;
  const url = options.instanceUrls[postCount % options.instanceUrls.length] + request.url;
  const { method, headers } = request;
  const upstream = forwardRequest(url, { method, headers }, (reply) => {
    reply.pipe(response.writeHead(reply.statusCode, reply.headers));
  });
  upstream.on("error", () => response.destroy());
  response.on("close", () => upstream.destroy());
  request.pipe(upstream);
});
await once(proxy.listen(options.proxyPort, "127.0.0.1"), "listening");

await using browser = await chromium.launch({
  executablePath: options.chromium,
  args: [
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
  ],
});
const page = await browser.newPage({ viewport: { width: 640, height: 600 } });
const pageErrors = [];
page.on("pageerror", (error) => pageErrors.push(error));

const getButton = (name) => page.getByRole("button", { name, exact: true });
const waitForText = (text) => page.getByText(text, { exact: true }).waitFor();
const saveScreenshot = (name) => page.screenshot({ path: `${options.outputDirectory}/${name}.png` });

async function sendMessage(text) {
  await page.getByLabel("Message").fill(text);
  await getButton("Send").click();
}

try {
  await page.goto(options.pageUrl);
  await getButton("Sign in").waitFor();
  await saveScreenshot("sign-in");
  await getButton("Sign in").click();
  await waitForText("johndoe");

  await sendMessage("Where is order 1042?");
  await waitForText("Order 1042 has shipped and arrives on Thursday.");
  await sendMessage("One mug in it is the wrong size. Refund $20, please.");
  await getButton("Approve").click({ trial: true });
  await page.mouse.move(0, 0);
  await saveScreenshot("approval");
  await getButton("Approve").click();
  await waitForText("I refunded $20.");

  await sendMessage("Refund another $5.");
  await getButton("Deny").click();
  await waitForText("I did not refund it.");

  await sendMessage("Refund $6 instead.");
  await getButton("Approve").waitFor();
  await sendMessage("Never mind. Tell me a story.");
  await waitForText("Once upon"); // The model withholds the rest, so this text was streamed.
  await getButton("Stop").click();

  await sendMessage("Show some HTML.");
  assert.match(await page.getByRole("alert").innerText(), /^The model/);
  await saveScreenshot("error");
  await getButton("Retry").click();
  await waitForText("<b>Bold</b>");

  const statuses = await page.locator(".tool h2 span").allInnerTexts();
  assert.deepEqual(statuses, ["Done", "Done", "Denied", "Cancelled"]);
  assert.equal(await getButton("Approve").count(), 0);
  assert.deepEqual(pageErrors, []);
} finally {
  await page.emulateMedia({ colorScheme: "dark" });
  await saveScreenshot("end");
}
