#include "base/error_details.h"

#include <cstring>
#include <utility>

#include "absl/strings/cord.h"

namespace sardine {
namespace {

constexpr char kPayloadName[] = "sardine/error-details";

// `status` with other details, and with all its other payloads.
absl::Status WithDetails(const absl::Status& status, const ErrorDetails& details) {
  absl::Status changed = details.ToStatus(status.code());
  status.ForEachPayload([&](absl::string_view name, const absl::Cord& payload) {
    if (name != kPayloadName) changed.SetPayload(name, payload);
  });
  return changed;
}

}  // namespace

// A payload is the kind, the time to wait, and then records that are each a tag, a length and so
// many bytes. It never leaves the process.
class DetailsCodec {
 public:
  static std::string Encode(const ErrorDetails& details) {
    std::string bytes = {static_cast<char>(details.kind),
                         static_cast<char>(details.retry_after.count())};
    if (details.at_fault) PutField(kAtFault, *details.at_fault, bytes);
    if (details.overflow) {
      Put(kOverflow, {reinterpret_cast<const char*>(&*details.overflow), sizeof(Overflow)}, bytes);
    }
    for (const ErrorDetails::Part& part : details.parts) {
      const auto* text = std::get_if<std::string>(&part);
      text != nullptr ? Put(kText, *text, bytes) : PutField(kField, std::get<Field>(part), bytes);
    }
    return bytes;
  }

  static ErrorDetails Decode(std::string_view bytes) {
    ErrorDetails details;
    details.kind = static_cast<ErrorKind>(bytes.front());
    details.retry_after = std::chrono::seconds(bytes[1]);
    bytes.remove_prefix(2);
    while (!bytes.empty()) {
      auto [tag, text] = Take(bytes);
      if (tag == kText) details.parts.emplace_back(std::string(text));
      if (tag == kField) details.parts.emplace_back(FieldOf(text));
      if (tag == kAtFault) details.at_fault = FieldOf(text);
      if (tag == kOverflow) {
        details.overflow = Overflow();
        std::memcpy(&*details.overflow, text.data(), sizeof(Overflow));
      }
    }
    return details;
  }

 private:
  // A field's bytes are a record for each of its steps.
  enum Tag : char { kText, kField, kAtFault, kOverflow, kOurStep, kSentStep };

  static void Put(Tag tag, std::string_view text, std::string& bytes) {
    const size_t size = text.size();
    bytes += static_cast<char>(tag);
    bytes.append(reinterpret_cast<const char*>(&size), sizeof(size)).append(text);
  }

  static std::pair<Tag, std::string_view> Take(std::string_view& bytes) {
    size_t size = 0;
    std::memcpy(&size, &bytes[1], sizeof(size));
    const std::pair record(static_cast<Tag>(bytes[0]), bytes.substr(1 + sizeof(size), size));
    bytes.remove_prefix(1 + sizeof(size) + size);
    return record;
  }

  static void PutField(Tag tag, const Field& field, std::string& bytes) {
    std::string steps;
    for (const Field::Step& step : field.steps_) {
      Put(step.ours ? kOurStep : kSentStep, step.text, steps);
    }
    Put(tag, steps, bytes);
  }

  static Field FieldOf(std::string_view steps) {
    Field field;
    while (!steps.empty()) {
      const auto [tag, text] = Take(steps);
      field.steps_.push_back({std::string(text), tag == kOurStep});
    }
    return field;
  }
};

Field Field::AsSent(std::string path) {
  Field field;
  field.steps_.push_back({std::move(path), false});
  return field;
}

Field Field::operator[](int64_t index) const {
  Field element = *this;
  element.steps_.push_back({Cat("[", index, "]"), false});
  return element;
}

Field Field::Member(std::string_view name) const {
  Field member = *this;
  member.steps_.push_back({Cat(".", name), true});
  return member;
}

std::string Field::Path(const FieldNames& names) const {
  std::string path;
  for (const Step& step : steps_) {
    const auto theirs = step.ours ? names.find(step.text) : names.end();
    path += theirs == names.end() ? step.text : theirs->second;
  }
  return path;
}

std::string ErrorDetails::Message(const FieldNames& names) const {
  std::string message;
  for (const Part& part : parts) {
    const auto* text = std::get_if<std::string>(&part);
    message += text != nullptr ? *text : std::get<Field>(part).Path(names);
  }
  return message;
}

absl::Status ErrorDetails::ToStatus(absl::StatusCode code) const {
  absl::Status status(code, Message());
  if (kind != ErrorKind::kOther || at_fault) {
    // Clang cannot link the constructor from a string, which it names otherwise than GCC does.
    status.SetPayload(kPayloadName, absl::Cord(absl::string_view(DetailsCodec::Encode(*this))));
  }
  return status;
}

ErrorDetails DetailsOf(const absl::Status& status) {
  std::optional<ErrorDetails> details;
  status.ForEachPayload([&](absl::string_view name, const absl::Cord& payload) {
    if (name == kPayloadName) details = DetailsCodec::Decode(std::string(payload));
  });
  return details ? *std::move(details) : ErrorDetails::Of(status.message());
}

absl::Status WithKind(ErrorKind kind, const absl::Status& status) {
  ErrorDetails details = DetailsOf(status);
  details.kind = kind;
  return WithDetails(status, details);
}

absl::Status Blame(Field field, const absl::Status& status) {
  ErrorDetails details = DetailsOf(status);
  details.at_fault = std::move(field);
  return WithDetails(status, details);
}

absl::Status Prepend(const ErrorDetails& before, const absl::Status& status) {
  ErrorDetails details = DetailsOf(status);
  details.parts.insert(details.parts.begin(), before.parts.begin(), before.parts.end());
  if (before.at_fault) details.at_fault = before.at_fault;
  return WithDetails(status, details);
}

}  // namespace sardine
