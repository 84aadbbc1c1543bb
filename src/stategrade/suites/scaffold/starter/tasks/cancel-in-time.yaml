# `expect` lists every change that is required. Any other change fails the attempt.
request: I cannot come to lead climbing on Thursday. Please cancel it.
user:
  goal: Cancel the lead climbing class, and no other.
  knows:
    email address: noor@example.com
start:                         # rows that are added to the database for this task only
  bookings:
    - {id: 7, member_id: 1, class_id: 2}
expect:
  - {update: bookings, where: {id: 7}, values: {status: cancelled}}
  - {insert: credits, values: {booking_id: 7, cents: 2400}}
solution:                      # shows that the task can be done; `--agent reference` runs these steps
  - find_member: {email: noor@example.com}
  - list_classes
  - cancel_booking: {booking_id: 7}
  - give_credit: {booking_id: 7, cents: 2400, note: Cancelled three days ahead}
