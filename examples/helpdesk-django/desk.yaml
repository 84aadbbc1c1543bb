# A Django fixture: the rows that every task starts with.
- {model: auth.user, pk: 1, fields: {username: agent, email: agent@desk.test, password: "!", is_staff: true}}
- {model: authtoken.token, pk: only-for-this-example, fields: {user: 1, created: 2026-03-01T09:00:00Z}}
- {model: helpdesk.queue, pk: 1, fields: {title: Support, slug: support, email_address: support@desk.test}}
- model: helpdesk.ticket
  pk: 1
  fields:
    queue: 1
    title: Printer jams
    description: The printer on the second floor jams on every page.
    submitter_email: ann@example.test
    created: 2026-03-10T09:00:00Z
    modified: 2026-03-10T09:00:00Z
    secret_key: first
- model: helpdesk.ticket
  pk: 2
  fields:
    queue: 1
    title: Laptop will not charge
    description: It runs on its battery only.
    submitter_email: bob@example.test
    created: 2026-03-11T09:00:00Z
    modified: 2026-03-11T09:00:00Z
    secret_key: second
