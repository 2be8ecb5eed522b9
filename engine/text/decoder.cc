#include "engine/text/decoder.h"

#include <algorithm>
#include <utility>

#include "base/utf8.h"

namespace sardine::text {

DecodeTable::DecodeTable(DecoderRules rules, const Vocabulary& vocabulary,
                         std::span<const AddedToken> added)
    : rules_(std::move(rules)) {
  std::vector<const AddedToken*> added_by_id(vocabulary.size());
  for (const AddedToken& token : added) {
    if (token.id >= added_by_id.size()) added_by_id.resize(token.id + 1);
    added_by_id[token.id] = &token;
  }
  const bool first_differs =
      rules_.space_between || std::ranges::any_of(rules_.replacements, [](const auto& rule) {
        return rule.to != rule.to_in_first;
      });
  traits_.reserve(added_by_id.size());
  for (int32_t id = 0; id < added_by_id.size(); ++id) {
    const AddedToken* extra = added_by_id[id];
    const std::string_view token = extra != nullptr ? extra->spelling : vocabulary.Token(id);
    traits_.push_back({.known = !token.empty(),
                       .special = extra != nullptr && extra->special,
                       .fallback_byte = rules_.IsFallbackByte(token)});
    bytes_.Add(token.empty() ? "" : rules_.Bytes(token, /*first=*/false));
    if (first_differs) first_bytes_.Add(rules_.Bytes(token, /*first=*/true));
  }
}

DecodeStream::DecodeStream(const DecodeTable& table, bool skip_special_tokens, Release release)
    : table_(&table),
      skip_special_tokens_(skip_special_tokens),
      release_(release),
      strip_left_(table.rules_.strip_count) {}

void DecodeStream::Push(int32_t id, std::string& out) {
  if (id < 0 || id >= table_->size()) return;
  const DecodeTable::Traits traits = table_->traits_[id];
  if (!traits.known || (traits.special && skip_special_tokens_)) return;
  const std::string_view bytes =
      std::exchange(first_, false) ? table_->FirstBytes(id) : table_->Bytes(id);
  if (traits.fallback_byte) {
    PushFallbackByte(bytes[0], out);
  } else {
    EndFallbackRun(out);
    PushBytes(bytes, out);
  }
}

void DecodeStream::Finish(std::string& out) {
  EndFallbackRun(out);
  if (!partial_.empty()) Emit(kReplacementChar, out);
  partial_.clear();
}

void DecodeStream::PushBytes(std::string_view bytes, std::string& out) {
  partial_ += bytes;
  std::string_view rest = partial_;
  while (true) {
    const size_t valid = ValidUtf8Prefix(rest);
    Emit(rest.substr(0, valid), out);
    rest.remove_prefix(valid);
    if (rest.empty()) break;
    const Utf8Unit fault = FirstUnit(rest);
    if (fault.kind == Utf8Unit::kIncomplete) break;
    Emit(kReplacementChar, out);
    rest.remove_prefix(fault.size);
  }
  partial_.erase(0, partial_.size() - rest.size());
}

void DecodeStream::PushFallbackByte(char byte, std::string& out) {
  run_ += byte;
  if (release_ == Release::kWhenCertain) return;
  const Utf8Unit::Kind kind = run_broken_ ? Utf8Unit::kInvalid : FirstUnit(run_).kind;
  if (kind == Utf8Unit::kIncomplete) return;
  EndFallbackRun(out);
  run_broken_ = kind == Utf8Unit::kInvalid;
}

void DecodeStream::EndFallbackRun(std::string& out) {
  if (!run_broken_ && IsValidUtf8(run_)) {
    Emit(run_, out);
  } else {
    for (size_t i = 0; i < run_.size(); ++i) Emit(kReplacementChar, out);
  }
  run_.clear();
  run_broken_ = false;
}

void DecodeStream::Emit(std::string_view text, std::string& out) {
  const std::string& strip = table_->rules_.strip;
  for (; strip_left_ > 0 && text.starts_with(strip); --strip_left_)
    text.remove_prefix(strip.size());
  if (!text.empty()) strip_left_ = 0;
  out += text;
}

}  // namespace sardine::text
