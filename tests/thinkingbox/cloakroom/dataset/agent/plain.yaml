system_instructions: You keep a cloakroom.
builtin_tools: []
