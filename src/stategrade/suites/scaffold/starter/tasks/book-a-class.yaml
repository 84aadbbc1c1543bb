# With only a solution, the required changes are whatever it leaves.
request: I would like a place in the lead climbing class.
user:
  goal: Be booked into the lead climbing class.
  knows:                       # given only when the agent asks
    email address: noor@example.com
solution:
  - find_member: {email: noor@example.com}
  - list_classes
  - book_class: {member_id: 1, class_id: 2}
