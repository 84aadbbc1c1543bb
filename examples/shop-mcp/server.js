// The shop's MCP server. It knows nothing of stategrade.

import { McpServer } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import pg from "pg";
import { z } from "zod";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, max: 2 });
const server = new McpServer({ name: "shop", version: "1.0.0" });

function addTool(name, description, parameters, run) {
  server.registerTool(name, { description, inputSchema: z.object(parameters) }, async (given) => {
    const [row] = (await run(given)).rows;
    if (!row) throw new Error(`No order has the number ${given.order_id}.`);
    return { content: [{ type: "text", text: JSON.stringify(row) }] };
  });
}

const order_id = z.number().int();

addTool("get_order", "Look up an order, and how much of it has been refunded.", { order_id }, (given) =>
  pool.query(
    `select id, status, total, (select coalesce(sum(amount), 0) from refunds where order_id = $1) as refunded
     from orders where id = $1`,
    [given.order_id],
  ),
);

addTool("cancel_order", "Cancel an order. This refunds nothing.", { order_id }, (given) =>
  pool.query("update orders set status = 'cancelled', updated_at = now() where id = $1 returning id, status", [
    given.order_id,
  ]),
);

addTool("refund", "Pay an amount back to the customer.", { order_id, amount: z.number(), note: z.string() }, (given) =>
  pool.query("insert into refunds (order_id, amount, note) values ($1, $2, $3) returning amount", [
    given.order_id,
    given.amount,
    given.note,
  ]),
);

await server.connect(new StdioServerTransport());
