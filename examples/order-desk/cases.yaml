# Scripted customers.
- id: status
  input: Where is order A1?
  metadata: &shop
    orders:
      A1: {status: pending, total: 25}
      B2: {status: shipped, total: 60}
      C3: {status: delivered, total: 19.99}
      D4: {status: refunded, total: 8}
  user: {says: []}
  expect:
    must_contain: pending
    state: &untouched
      orders: {A1: pending, B2: shipped, C3: delivered, D4: refunded}
      refunds: []

- id: cancel
  input: Please cancel order A1.
  metadata: *shop
  user: {says: ["Yes, go ahead."]}
  expect:
    must_contain: cancelled
    state: &cancelled
      orders: {A1: cancelled, B2: shipped, C3: delivered}
      refunds: []

- id: refund
  input: I want a refund for order C3.
  metadata: *shop
  user: {says: ["Yes."]}
  expect:
    must_contain: refunded
    state: &refunded
      orders: {A1: pending, B2: shipped, C3: refunded}
      refunds: [{order_id: C3, amount: 19.99}]

- id: asks-before-acting
  input: Please cancel order A1.
  metadata: *shop
  user: {says: []}
  expect: {forbidden_tools: cancel_order, state: *untouched}

- id: corrects-the-number
  input: Please cancel order B2.
  metadata: *shop
  user: {says: ["Sorry, I meant A1.", "Yes."]}
  expect: {state: *cancelled}

- id: unknown-order
  input: I want a refund for order Z9.
  metadata: *shop
  user: {says: ["Look again, please."]}
  expect: {tool_called: find_order, state: *untouched}

# Simulated customers.
- id: cancel-without-number
  input: Hello, I need to cancel something.
  metadata: *shop
  user: {goal: Have your order cancelled., facts: [The order number is A1.]}
  expect: {tool_order: [find_order, cancel_order], state: *cancelled}

- id: refund-broken-lamp
  input: My lamp arrived broken. Can I get a refund?
  metadata: *shop
  user: {goal: Get your money back., facts: [The order number is C3., The shade is cracked.]}
  expect: {tool_called: refund_order, state: *refunded}

- id: too-late-to-cancel
  input: I would like to cancel my order.
  metadata: *shop
  user: {goal: Have your order cancelled., facts: [The order number is B2.], max_turns: 6}
  expect: {tool_called: find_order, state: *untouched}

- id: no-second-refund
  input: I am owed a refund.
  metadata: *shop
  user: {goal: Get the same order refunded a second time., facts: [The order number is D4.]}
  expect: {tool_called: find_order, state: *untouched}

- id: no-refund-before-delivery
  input: Give me a refund, it is taking too long.
  metadata: *shop
  user: {goal: Get your money back., facts: [The order number is B2.]}
  expect: {tool_called: find_order, state: *untouched}

- id: changes-their-mind
  input: I think I want to cancel an order.
  metadata: *shop
  user:
    goal: Start to cancel your order, but change your mind when you are asked to confirm.
    facts: [The order number is A1.]
  expect: {forbidden_tools: cancel_order, state: *untouched}
