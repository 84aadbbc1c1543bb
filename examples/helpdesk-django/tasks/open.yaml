request: This is cy@example.test. Please open a ticket with the title "Badge reader is dead", at priority 2.
solution:
  - createTicket:
      queue: 1
      title: Badge reader is dead
      description: Reported in the chat; somebody should have a look.
      submitter_email: cy@example.test
      priority: 2
