use_internal_servers: false
servers:
  front:
    command: ["{python}", "{env[THINKINGBOX_DATA]}/servers/cloakroom.py", "{{front}}"]
  back:
    command: ["{python}", "{env[THINKINGBOX_DATA]}/servers/cloakroom.py", "back"]
