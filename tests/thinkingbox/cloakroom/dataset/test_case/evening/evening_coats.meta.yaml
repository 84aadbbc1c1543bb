second_coat: {author: someone}
$history:
  "visit: first":
    - {T: Text, message_id: start, role: user, content: "Take my scarf, S-4471."}
    - {T: Text, role: assistant, content: Let me think., metadata: {tag: think}}
    - T: ParallelToolCall
      tool_calls:
        - {T: ToolCall, name: hang_up, arguments: {item: scarf}, id: past_1}
        - {T: ToolCall, name: hang_up, arguments: {item: never}, id: past_2, metadata: {error: unreadable}}
    - {T: ToolResponse, name: hang_up, content: '{"hook": 1}', id: past_1}
    - {T: ToolResponse, name: hang_up, content: unreadable, id: past_2}
    - {T: Text, role: assistant, content: Your scarf is safe. <DONE>}
    - {T: Text, message_id: later, role: user, content: And my gloves.}
    - {T: ToolCall, name: hang_up, arguments: {item: gloves}, id: past_3}
