servers:
  shop:
    type: mcp-process
    command: ["{python}", "{env[THINKINGBOX_DATA]}/servers/on_mcp.py"]
    env: {SHOP_SIGN: open}
