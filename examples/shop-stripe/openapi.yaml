openapi: 3.1.0
info: {title: Shop, version: "1"}
paths:
  /orders/{order_id}:
    parameters: [$ref: "#/components/parameters/order"]
    get: {operationId: get_order, summary: Look up an order.}
  /orders/{order_id}/refund:
    parameters: [$ref: "#/components/parameters/order"]
    post:
      operationId: create_refund
      summary: Refund all or part of an order.
      requestBody: {$ref: "#/components/requestBodies/amount"}
    patch:
      operationId: correct_refund
      summary: Correct the amount of an order's refund.
      requestBody: {$ref: "#/components/requestBodies/amount"}
  /orders/{order_id}/cancellation:
    parameters: [$ref: "#/components/parameters/order"]
    post: {operationId: cancel_order, summary: Queue an order's cancellation.}
components:
  parameters:
    order: {name: order_id, in: path, required: true, schema: {type: integer}}
  requestBodies:
    amount:
      required: true
      content:
        application/json:
          schema: {type: object, required: [cents], properties: {cents: {type: integer}}}
