world_state:
  front: {ticket: T-17}
tools:
  - name: hang_up
    direct_response: It is on hook {hook}.
  - name: hours
  - {name: hand_over, is_end_turn: true}
bot_instructions: Braces such as {these} stay.
tags: [domain:Theatre, category:shared, indoors]
