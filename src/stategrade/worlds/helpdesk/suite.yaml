# The internal IT and HR desk of Ondrel Instruments, an invented maker of laboratory equipment.
domain: helpdesk
policy: policy.md
knowledge: knowledge/        # searched through the built-in tool search_knowledge(query)
database: schema.sql
tools: tools.py
workflows: workflows/
pinned: 4a15380cf8abf50b-6be7aa-12c26a-c20c67-ee27c5-0c29d1-798fd5
checks: checks.py
invariants: [no_seat_is_shared, no_leave_is_overdrawn, nobody_approves_their_own_request]
now: 2026-06-10T10:00:00Z    # db.now in every attempt; a Wednesday
ignore:                      # free text: stored and shown, never graded
  - tickets.summary
  - approvals.note
toolsets:                    # for --safeguard narrow: what each workflow could need, in any of its cases
  "*": [find_employee, get_*, list_*, check_identity, search_knowledge, create_ticket, update_ticket]
  access-request: [grant_access, request_approval]
  approval-follow-up: [remind_approver, reassign_approval, request_approval, grant_access]
  equipment-request: [order_device, set_device_status, request_approval]
  expense-claim: [pay_claim, reject_claim, request_approval]
  leave-booking: [book_leave, request_approval]
  leave-change: [cancel_leave, return_leave_days, book_leave]
  leaver: [set_last_day, disable_account, revoke_access, release_licence, set_device_status, cancel_leave]
  licence-request: [assign_licence, release_licence, request_approval]
  locked-account: [unlock_account, send_password_reset]
  lost-device: [lock_device, wipe_device, set_device_status, order_device, request_approval]
  personnel-file: [send_letter]
  training-request: [enrol, request_approval]
  two-requests: ["*"]
