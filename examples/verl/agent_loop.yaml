- name: stategrade
  _target_: stategrade.training.verl.loop.StategradeLoop
  options:
    reward: verdict     # or `checks`, the share of single checks
    user: scripted      # or a model, such as openai/MODEL
    state_only: true    # or name a `judge` for the rubrics
    settings:
      agent.max_tokens: 4096  # of one reply
