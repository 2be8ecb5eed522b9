#include "engine/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cstdint>
#include <memory>

#include "base/status.h"
#include "base/utf8.h"
#include "engine/text/regex_syntax.h"

namespace sardine::text {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string ErrorText(int error) {
  PCRE2_UCHAR text[256] = {};
  pcre2_get_error_message(error, text, sizeof(text));
  return reinterpret_cast<const char*>(text);
}

// One pass of a compiled expression over one text.
class Search {
 public:
  Search(const pcre2_code* code, std::string_view text) : code_(code), text_(text) {
    SARDINE_CHECK(data_ != nullptr);
  }

  absl::Status Run(absl::FunctionRef<absl::Status(size_t, size_t)> on_match) {
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data_.get());
    size_t last_end = std::string_view::npos;
    for (size_t from = 0;;) {
      const int result = Match(from);
      if (result == PCRE2_ERROR_NOMATCH) break;
      if (result < 0) return Invalid("the tokenizer's pattern gave up: ", ErrorText(result));
      // An empty match that touches the match before it does not count.
      if (bounds[1] == last_end) {
        if (from == text_.size()) break;
        NextChar(text_, from);
        continue;
      }
      RETURN_IF_ERROR(on_match(bounds[0], bounds[1]));
      from = last_end = bounds[1];
    }
    return absl::OkStatus();
  }

 private:
  int Match(size_t from) {
    const auto match = [&] {
      // The text is known to be valid, and checking the rest of it for each match is quadratic.
      return pcre2_match(code_, reinterpret_cast<PCRE2_SPTR>(text_.data()), text_.size(), from,
                         PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
    };
    const int result = match();
    const bool hit_limit = result == PCRE2_ERROR_JIT_STACKLIMIT || result == PCRE2_ERROR_MATCHLIMIT;
    if (!hit_limit || context_ != nullptr) return result;
    RaiseLimits();
    return match();
  }

  // The defaults cost nothing to set up, but a repeated group outgrows them on a long run. The new
  // limits are linear in the text, so runaway backtracking still ends.
  void RaiseLimits() {
    constexpr size_t kFirstStackBytes = size_t{32} << 10;
    constexpr size_t kMaxStackBytes = size_t{256} << 20;
    context_.reset(pcre2_match_context_create(nullptr));
    SARDINE_CHECK(context_ != nullptr);
    stack_.reset(pcre2_jit_stack_create(kFirstStackBytes, kMaxStackBytes, nullptr));
    pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
    pcre2_set_match_limit(context_.get(),
                          std::min<uint64_t>(10'000'000 + 16 * text_.size(), UINT32_MAX));
  }

  const pcre2_code* code_;
  std::string_view text_;
  Owned<pcre2_match_data> data_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_{nullptr, pcre2_match_context_free};
  Owned<pcre2_jit_stack> stack_{nullptr, pcre2_jit_stack_free};
};

}  // namespace

Pattern Pattern::Literal(std::string text) {
  SARDINE_CHECK(!text.empty());
  return Pattern([literal = std::move(text)](std::string_view subject, OnMatch on_match) {
    for (size_t at = subject.find(literal); at != std::string_view::npos;
         at = subject.find(literal, at + literal.size())) {
      RETURN_IF_ERROR(on_match(at, at + literal.size()));
    }
    return absl::OkStatus();
  });
}

Pattern Pattern::Chars(bool (*test)(char32_t)) {
  return Pattern([test](std::string_view text, OnMatch on_match) {
    for (size_t pos = 0; pos < text.size();) {
      const size_t begin = pos;
      if (test(NextChar(text, pos))) RETURN_IF_ERROR(on_match(begin, pos));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<Pattern> Pattern::Regex(std::string_view source) {
  ASSIGN_OR_RETURN(std::string translated, TranslateRegex(source));
  translated.insert(0, "(*LF)");  // The default line ending depends on how PCRE2 was built.
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr),
      pcre2_code_free);
  if (code == nullptr) return Invalid(ErrorText(error));
  // Where the system forbids generated code this fails, and pcre2_match interprets.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return Pattern([code](std::string_view text, OnMatch on_match) {
    return Search(code.get(), text).Run(on_match);
  });
}

absl::StatusOr<Pattern> Pattern::FromJson(const Json& json) {
  if (json.Has("String")) {
    ASSIGN_OR_RETURN(std::string text, json["String"].String());
    if (text.empty()) return Regex("");
    return Literal(std::move(text));
  }
  ASSIGN_OR_RETURN(const std::string source, json["Regex"].String());
  absl::StatusOr<Pattern> pattern = Regex(source);
  if (!pattern.ok()) return Annotate(pattern.status(), json["Regex"].Where());
  return pattern;
}

absl::Status Pattern::Partition(
    std::string_view text, absl::FunctionRef<absl::Status(std::string_view, bool)> visit) const {
  if (text.empty()) return absl::OkStatus();
  size_t done = 0;
  RETURN_IF_ERROR(find_(text, [&](size_t begin, size_t end) {
    if (done < begin) RETURN_IF_ERROR(visit(text.substr(done, begin - done), false));
    done = end;
    return visit(text.substr(begin, end - begin), true);
  }));
  return done < text.size() ? visit(text.substr(done), false) : absl::OkStatus();
}

}  // namespace sardine::text
