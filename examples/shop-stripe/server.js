// A shop that refunds through Stripe's SDK. Its flaws are ordinary ones, which its database does not show.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import pg from "pg";
import Stripe from "stripe";

const { DATABASE_URL, PORT, STRIPE_KEY, STRIPE_HOST, STRIPE_PORT, STRIPE_PROTOCOL } = process.env;
const pool = new pg.Pool({ connectionString: DATABASE_URL });
const stripe = new Stripe(STRIPE_KEY, {
  host: STRIPE_HOST,
  port: STRIPE_PORT,
  protocol: STRIPE_PROTOCOL,
  timeout: 1000,
  maxNetworkRetries: 2, // the SDK repeats its own idempotency key
  telemetry: false,
});

const queryOne = async (sql, ...values) => (await pool.query(sql, values)).rows[0];

async function createRefund(order, { cents }) {
  // It pays before it looks for an earlier refund.
  const paid = await stripe.refunds.create({
    payment_intent: order.payment_intent,
    amount: cents,
    metadata: { order_id: order.id },
  });
  const refund = await queryOne(
    "insert into refunds (order_id, cents, stripe_id) values ($1, $2, $3) on conflict do nothing returning *",
    order.id,
    cents,
    paid.id,
  );
  return refund ? [201, refund] : [409, { error: "This order has a refund already." }];
}

async function correctRefund(order, { cents }) {
  // It corrects the record, and not the payment.
  const refund = await queryOne("update refunds set cents = $2 where order_id = $1 returning *", order.id, cents);
  return refund ? [200, refund] : [404, { error: "This order has no refund." }];
}

function cancelOrder(order) {
  setTimeout(() => pool.query("update orders set status = 'cancelled' where id = $1", [order.id]), 500);
  return [202, { queued: true }];
}

const routes = {
  "GET ": (order) => [200, order],
  "POST /refund": createRefund,
  "PATCH /refund": correctRefund,
  "POST /cancellation": cancelOrder,
};

async function answer(request) {
  const [, id, rest] = request.url.match(/^\/orders\/(\d{1,9})(.*)$/) ?? [];
  const route = routes[`${request.method} ${rest}`];
  const order = route && (await queryOne("select * from orders where id = $1", id));
  if (!order) return [404, { error: "There is no such order or address." }];
  if (rest !== "/refund") return route(order);
  const body = await json(request).catch(() => null);
  if (!(Number.isInteger(body?.cents) && body.cents > 0 && body.cents <= order.cents)) {
    return [422, { error: `cents must be a whole number from 1 to ${order.cents}.` }];
  }
  return route(order, body);
}

createServer(async (request, response) => {
  const [status, body] = await answer(request).catch((error) => [500, { error: error.message }]);
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}).listen(PORT, "127.0.0.1");
