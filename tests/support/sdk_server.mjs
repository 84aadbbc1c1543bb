// The shop of sdk_server.py on the official TypeScript SDK: version 1 with the handshake, or version 2 without it.
import { z } from "zod";

const isNew = process.argv[2] === "new";
const sdk = await import(isNew ? "@modelcontextprotocol/server" : "@modelcontextprotocol/sdk/server/mcp.js");
const text = (...texts) => ({ content: texts.map((each) => ({ type: "text", text: String(each) })) });
const form = {
  message: "Where shall it go?",
  requestedSchema: { type: "object", properties: { postcode: { type: "string" } }, required: ["postcode"] },
};

function makeShop() {
  const shop = new sdk.McpServer({ name: "shop", version: "1" }, { instructions: "Amounts are in cents." });
  shop.registerTool("charges", {}, () => text(450, 450, 900));
  shop.registerTool("receipt", {}, () => ({
    content: [
      { type: "text", text: "One receipt." },
      { type: "image", mimeType: "image/png", data: "aW1hZ2U=" },
      { type: "resource", resource: { uri: "shop://terms", mimeType: "text/plain", text: "30 days" } },
      { type: "resource_link", uri: "shop://r/7", name: "r7" },
      { type: "audio", mimeType: "audio/wav", data: "c291bmQ=" },
    ],
    structuredContent: { id: "r7" },
  }));
  shop.registerTool("ship", {}, async (context) => {
    if (!isNew) return text((await shop.server.elicitInput(form)).content.postcode);
    const given = sdk.acceptedContent(context.mcpReq.inputResponses, "where");
    return given ? text(given.postcode) : sdk.inputRequired({ inputRequests: { where: sdk.inputRequired.elicit(form) } });
  });
  shop.registerTool("unlock", {}, () => {
    const shape = { code: z.string() };
    shop.registerTool("credit", { inputSchema: isNew ? z.object(shape) : shape }, ({ code }) => text(code));
    return text("unlocked");
  });
  return shop;
}

if (isNew) {
  const { serveStdio } = await import("@modelcontextprotocol/server/stdio");
  serveStdio(makeShop, { legacy: "reject" });
} else {
  const { StdioServerTransport } = await import("@modelcontextprotocol/sdk/server/stdio.js");
  await makeShop().connect(new StdioServerTransport());
}
