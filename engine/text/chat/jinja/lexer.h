// From a template's source to tokens, with trim_blocks and lstrip_blocks on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sardine::jinja {

struct Token {
  enum Type {
    kData,
    kPrintBegin,
    kPrintEnd,
    kTagBegin,
    kTagEnd,
    kName,
    kString,  // With its escapes undone.
    kInteger,
    kFloat,  // This and the last are without their underscores.
    kSymbol,
    kEnd,
  };
  Type type;
  std::string text;
  int line;
};

// `source` is valid UTF-8. The last token is kEnd. If it throws, `line` is where.
std::vector<Token> Tokenize(std::string_view source, int& line);

}  // namespace sardine::jinja
