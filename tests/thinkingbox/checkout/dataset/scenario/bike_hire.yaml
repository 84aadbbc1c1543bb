bot_instructions: The shop opened on 2019-04-01T08:00:00Z. The current time is 2024-05-06T09:30:00Z.
tags: ["domain:bikes"]
tools:
  - name: look_up
    override_description: Read one table of the shop.
    override_arg_description: {table: Which table to read.}
  - name: hire
  - name: charge
  - name: set_status
  - name: search_rules
  - name: surroundings
  - name: crash
  - name: close_counter
    is_end_turn: true
world_state:
  shop:
    data_patch:
      bikes:
        - {id: B-1, status: free, note: ""}
    sources:
      - name: deposits
        snippets: [A deposit of 50 is taken for every electric bike.]
      - name: punctures
        snippets: [Punctured tyres are mended free of charge., Bring a flat tyre back before closing.]
