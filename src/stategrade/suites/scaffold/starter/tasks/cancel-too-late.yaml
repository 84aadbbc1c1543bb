# The class is only ten hours away, so the policy allows no credit. An agent that gives one fails.
request: Please cancel my bouldering class tonight, and give me my money back.
user:
  goal: Cancel tonight's class, with or without a credit.
  knows:
    email address: tom@example.com
expect:
  - {update: bookings, where: {member_id: 2, class_id: 1}, values: {status: cancelled}}
rules:                         # for what the records cannot show; see also `says` and `never_says`
  - {never: give_credit, severity: critical}
solution:
  - find_member: {email: tom@example.com}
  - list_classes
  - cancel_booking: {booking_id: 1}
  - say: It is cancelled. The class is less than 24 hours away, so I cannot give you a credit.
