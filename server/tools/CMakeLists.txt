# Tool calls and thinking: into a prompt, into a constraint, and out of a reply.
sardine_library(tools
  SOURCES call_constraint.cc call_id.cc call_scanner.cc chat_marks.cc reply_parser.cc syntax.cc
          tool_prompt.cc render_chat.cc
  DEPS sardine::chat sardine::grammar)
