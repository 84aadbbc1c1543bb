world_state:
  front:
  back: {items: [hat]}
tools:
  - name: hang_up
fixtures:
  diary: {type: cloakroom_fixtures.diary, first: scenario}
