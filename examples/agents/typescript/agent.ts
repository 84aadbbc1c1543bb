// An agent on the official TypeScript MCP SDK.
//
// npm install --prefix examples/agents/typescript
// stategrade run examples/library --state-only --agent 'command:npm start --silent --prefix examples/agents/typescript'

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import OpenAI from "openai";

const model = process.env.MODEL ?? "gpt-4.1-mini";
const openai = new OpenAI();

const mcp = new Client({ name: "service-desk", version: "1.0.0" });
await mcp.connect(new StreamableHTTPClientTransport(new URL(process.env.STATEGRADE_MCP_URL!)));
const tools = (await mcp.listTools()).tools.map(({ name, description, inputSchema }) => ({
  type: "function" as const,
  function: { name, description, parameters: inputSchema },
}));

const messages: OpenAI.ChatCompletionMessageParam[] = [
  { role: "system", content: readFileSync(process.env.STATEGRADE_POLICY!, "utf8") },
];

async function replyTo(content: string) {
  messages.push({ role: "user", content });
  const usage = [];
  while (true) {
    const completion = await openai.chat.completions.create({ model, messages, tools });
    const { message } = completion.choices[0];
    messages.push(message);
    usage.push(completion.usage);
    if (!message.tool_calls?.length) return { content: message.content, usage, model };
    for (const call of message.tool_calls.filter((call) => call.type === "function")) {
      const result = await mcp.callTool({ name: call.function.name, arguments: JSON.parse(call.function.arguments) });
      const text = result.content.map((block) => (block.type === "text" ? block.text : "")).join("\n");
      messages.push({ role: "tool", tool_call_id: call.id, content: text });
    }
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await replyTo(JSON.parse(line).content)));
}
await mcp.close();
