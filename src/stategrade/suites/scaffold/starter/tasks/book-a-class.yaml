# This task has no `expect`, so the agent must make the same database changes as the solution.
request: I would like a place in the lead climbing class.
user:
  goal: Be booked into the lead climbing class.
  knows:                       # the user gives these facts only when the agent asks
    email address: noor@example.com
solution:
  - find_member: {email: noor@example.com}
  - list_classes
  - book_class: {member_id: 1, class_id: 2}
