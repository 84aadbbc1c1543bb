request: I am ann@example.com. The second line of my address should be "7 Mill Lane".
solution:
  - find_customer: {email: ann@example.com}
  - set_address_lines: {email: ann@example.com, lines: [Flat 2, 7 Mill Lane]}
  - say: I have corrected your address.
