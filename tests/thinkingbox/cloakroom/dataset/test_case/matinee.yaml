test_cases:
  - uid: umbrella
    scenario: one_room
    query: Take my umbrella.
    metadata: {seat: 12}
    test_code: |
      def check(x, judge):
          assert x.effects["front"]["items"] == ["umbrella"]
      __tb_test_fn = check
