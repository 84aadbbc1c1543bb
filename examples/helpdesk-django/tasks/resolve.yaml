request: This is ann@example.test. The printer works again, so please mark my ticket as resolved, and confirm that by mail.
solution:
  - listTickets
  - createFollowUp: {ticket: 1, user: 1, new_status: 3, public: true, comment: The printer works again.}
