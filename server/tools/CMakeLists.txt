# Tool calls and thinking: learnt from a template, into a prompt, into a constraint, and out of a
# reply.
sardine_library(tools
  SOURCES arrangement.cc atoms.cc bare_value.cc call_format.cc call_id.cc call_writer.cc
          chat_marks.cc envelope_reader.cc
          learn_arguments.cc learn_calls.cc learn_frame.cc learn_syntax.cc
          literal_reader.cc member_reader.cc pattern.cc probe.cc render_chat.cc reply_format.cc
          reply_parser.cc reply_parts.cc reply_reader.cc reply_rules.cc syntax.cc thinking_limit.cc
          thinking_switch.cc token_codes.cc tool_prompt.cc unshown_syntax.cc
  DEPS sardine::chat sardine::grammar)
