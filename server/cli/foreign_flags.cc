#include "server/cli/foreign_flags.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "server/cli/foreign_flag_table.h"
#include "server/cli/settings.h"

namespace sardine::cli {
namespace {

const ForeignFlag* FindForeign(std::string_view name) {
  for (const ForeignFlag& flag : ForeignFlags()) {
    const std::vector<std::string> names = absl::StrSplit(std::string(flag.names), ' ');
    if (std::ranges::count(names, name) > 0) return &flag;
  }
  return nullptr;
}

struct Meaning {
  bool known = false;
  std::optional<std::string> value;  // Ours. None if the flag is to be dropped.
};

Meaning MeaningOf(const ForeignFlag& flag, const std::string& sent) {
  const std::string value = flag.normalize != nullptr ? flag.normalize(sent) : sent;
  const std::vector<std::string> entries = absl::StrSplit(std::string(flag.values), ' ');
  for (const std::string& entry : entries) {
    const size_t equals = entry.find('=');
    if (entry != "*" && entry.substr(0, equals) != value) continue;
    if (flag.ours.empty() || entry.ends_with('=')) return {.known = true};
    return {true, equals == std::string::npos ? value : entry.substr(equals + 1)};
  }
  return {};
}

absl::Status NoEqual(std::string_view what, const ForeignFlag& flag) {
  return Invalid(what, " has no equivalent here", flag.advice.empty() ? "" : "; ", flag.advice);
}

class FlagTranslator {
 public:
  explicit FlagTranslator(std::span<const std::string> arguments) : left_(arguments) {}

  absl::StatusOr<TranslatedFlags> Run() {
    while (!left_.empty() && left_.front() != "--") {
      const std::string argument = Next().value_or("");
      if (argument.size() < 2 || argument[0] != '-') {
        out_.arguments.push_back(argument);
        has_model_ = has_model_ || !after_key_;
        may_be_key_ = may_be_key_ || (after_key_ && argument.find('/') == std::string::npos);
        continue;
      }
      const size_t equals = argument.find('=');
      std::string name = argument.substr(0, equals);
      std::ranges::replace(name, '_', '-');
      std::optional<std::string> value;
      if (equals != std::string::npos) value = argument.substr(equals + 1);
      const ForeignFlag* flag = FindForeign(name);
      after_key_ = name == "--api-key";
      has_model_ = has_model_ || (flag != nullptr && flag->ours == "MODEL");
      RETURN_IF_ERROR(flag != nullptr ? AddForeign(name, *flag, value) : AddOwn(name, value));
      while (flag != nullptr && flag->takes == ForeignFlag::Takes::kValues && !left_.empty() &&
             !left_.front().starts_with('-')) {
        RETURN_IF_ERROR(AddForeign(name, *flag, Next()));
      }
    }
    // vLLM takes several keys there. As a MODEL, one would be logged and asked of the Hub.
    if (has_model_ && may_be_key_) {
      return Invalid(
          "--api-key takes one key; put several in --api-key-file, "
          "and give a further MODEL before the flag");
    }
    out_.arguments.insert(out_.arguments.end(), left_.begin(), left_.end());
    return std::move(out_);
  }

 private:
  std::optional<std::string> Next() {
    if (left_.empty()) return std::nullopt;
    return std::exchange(left_, left_.subspan(1)).front();
  }

  absl::Status AddOwn(const std::string& name, std::optional<std::string> value) {
    const auto named = [&](const std::string& flag) {
      return std::ranges::find_if(specs_,
                                  [&](const auto& spec) { return "--" + spec.name == flag; });
    };
    const auto spec = named(name);
    if (spec == specs_.end() && name != "--config" && name != "--help" && name != "-h") {
      // vLLM sets one member of a JSON value as --flag.member.
      const std::string whole = name.substr(0, name.find('.'));
      if (const ForeignFlag* flag = FindForeign(whole)) return NoEqual(whole, *flag);
      if (named(whole) != specs_.end()) return Invalid(whole, " takes its value in one piece");
      return Invalid("there is no flag ", Quote(name));
    }
    out_.arguments.push_back(value ? Cat(name, "=", *value) : name);
    const bool takes_value = name == "--config" || (spec != specs_.end() && !spec->value.empty());
    if (!takes_value || value) return absl::OkStatus();
    if (const std::optional<std::string> next = Next()) out_.arguments.push_back(*next);
    return absl::OkStatus();
  }

  absl::Status AddForeign(const std::string& name, const ForeignFlag& flag,
                          std::optional<std::string> value) {
    using enum ForeignFlag::Takes;
    if (flag.takes == kRefusal) return NoEqual(name, flag);
    if (flag.takes == kNothing && value) return Invalid(name, " takes no value");
    const bool listed = !left_.empty() && MeaningOf(flag, left_.front()).known;
    if (!value && (flag.takes == kValue || flag.takes == kValues ||
                   (flag.takes == kValueIfListed && listed))) {
      value = Next();
      // Or a flag that lacks its value would swallow the next, which may set a key.
      if (!value || (flag.ours.empty() && value->starts_with("--"))) {
        return Invalid(name, " needs a value");
      }
    }
    if (flag.ours == "MODEL" && value.value_or("").starts_with('-')) {
      return Invalid(name, " needs a value");
    }
    if (!value) {
      flag.ours.empty() ? out_.unneeded.push_back(name)
                        : out_.arguments.push_back(std::string(flag.ours));
      return absl::OkStatus();
    }
    const Meaning meaning = MeaningOf(flag, *value);
    if (!meaning.known) return NoEqual(Cat(name, " ", Quote(*value)), flag);
    if (!meaning.value) {
      out_.unneeded.push_back(name);
      return absl::OkStatus();
    }
    if (flag.ours == "--kv-dtype" &&
        std::exchange(kv_type_, meaning.value).value_or(*meaning.value) != *meaning.value) {
      return Invalid("keys and values have one type here, which --kv-dtype sets");
    }
    out_.arguments.insert(
        flag.gives_way ? out_.arguments.begin() : out_.arguments.end(),
        flag.ours == "MODEL" ? *meaning.value : Cat(flag.ours, "=", *meaning.value));
    return absl::OkStatus();
  }

  const std::vector<SettingSpec> specs_ = SettingSpecs();
  std::span<const std::string> left_;
  std::optional<std::string> kv_type_;  // That a foreign flag has given.
  bool after_key_ = false;              // Whether the last flag was --api-key.
  bool has_model_ = false;              // Other than in the words that follow that.
  bool may_be_key_ = false;             // Whether one of those words is no path or repository.
  TranslatedFlags out_;
};

}  // namespace

absl::StatusOr<TranslatedFlags> TranslateFlags(std::span<const std::string> arguments) {
  return FlagTranslator(arguments).Run();
}

}  // namespace sardine::cli
