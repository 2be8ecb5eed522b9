#include "engine/grammar/references.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "engine/grammar/schema.h"

namespace sardine::grammar {
namespace {

constexpr std::string_view kNamingKeywords[] = {
    "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"};
constexpr std::string_view kDataKeywords[] = {"const", "default", "enum", "examples"};

// Undoes the escapes of a URI's fragment, or with `tildes` those of a step in a JSON pointer.
std::string UnescapePointer(std::string_view text, bool tildes) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = text.substr(i, 3);
    uint8_t byte = 0;
    if (tildes && (rest.starts_with("~0") || rest.starts_with("~1"))) {
      plain += text[++i] == '0' ? '~' : '/';
    } else if (!tildes && rest.size() == 3 && rest[0] == '%' &&
               std::from_chars(&rest[1], rest.data() + 3, byte, 16).ptr == rest.data() + 3) {
      plain += static_cast<char>(byte);
      i += 2;
    } else {
      plain += text[i];
    }
  }
  return plain;
}

// The name of a document, as "URI#", when `uri` is met within the document `base`. Names are only
// compared with each other, so steps such as ".." stay in them.
std::string DocumentName(std::string_view base, std::string_view uri) {
  uri = uri.substr(0, uri.find('#'));
  if (uri.empty()) return std::string(base);
  if (uri.find(':') < uri.find('/')) return Cat(uri, "#");
  if (uri.starts_with("./")) uri.remove_prefix(2);
  size_t kept = base.rfind('/') + 1;
  if (uri.starts_with('/')) {
    const size_t host = base.find("//");
    kept = host == std::string_view::npos ? 0 : base.find_first_of("/#", host + 2);
  }
  return Cat(base.substr(0, kept), uri, "#");
}

std::string_view FragmentOf(std::string_view uri) {
  const size_t hash = uri.find('#');
  return hash == std::string_view::npos ? "" : uri.substr(hash + 1);
}

}  // namespace

void References::Index(const Json& value, std::string base, bool holds_names) {
  if (!(value.IsObject() || value.IsArray()) || !budget_.Spend(4 + base.size() / 8)) return;
  if (value.IsArray()) {
    for (const Json& element : ElementsOf(value)) Index(element, base, false);
    return;
  }
  if (!holds_names) {
    if (const Json id = value[id_keyword_]; id.IsString()) {
      const std::string uri = *id.String();
      base = DocumentName(base, uri);
      named_.try_emplace(Cat(base, FragmentOf(uri)), value);
      named_.try_emplace(base, value);
    }
    if (const Json anchor = value["$anchor"]; anchor.IsString()) {
      named_.try_emplace(base + *anchor.String(), value);
    }
    if (value.Has("$ref")) bases_[value["$ref"].place()] = base;
  }
  const auto visit = [&](const std::string& key, const Json& member) {
    if (holds_names || std::ranges::count(kDataKeywords, key) == 0) {
      Index(member, base, !holds_names && std::ranges::count(kNamingKeywords, key) > 0);
    }
    return absl::OkStatus();
  };
  value.ForEachMember(visit).IgnoreError();
}

absl::StatusOr<Json> References::Resolve(const Json& reference) {
  ASSIGN_OR_RETURN(const std::string uri, reference.String());
  if (named_.try_emplace("#", root_).second) Index(root_, "#", false);
  const std::string document =
      DocumentName(bases_.try_emplace(reference.place(), "#").first->second, uri);
  if (!named_.contains(document)) {
    return UnsupportedField(FieldOf(reference),
                            " is not supported, since it points outside the schema");
  }
  const std::string fragment = UnescapePointer(FragmentOf(uri), /*tildes=*/false);
  if (const auto found = named_.find(document + fragment); found != named_.end()) {
    return found->second;
  }
  absl::StatusOr<Json> target = Follow(named_.at(document), fragment, reference);
  // Generators give ids to inner schemas, and still mean the root by "#".
  return target.ok() || !uri.starts_with('#') ? target : Follow(root_, fragment, reference);
}

absl::StatusOr<Json> References::Follow(Json target, const std::string& pointer,
                                        const Json& reference) {
  for (size_t slash = 0, end = 0; slash < pointer.size(); slash = end) {
    end = std::min(pointer.find('/', slash + 1), pointer.size());
    const std::string step =
        UnescapePointer(pointer.substr(slash + 1, end - slash - 1), /*tildes=*/true);
    size_t index = SIZE_MAX;
    const char* last = step.data() + step.size();
    if (pointer[slash] == '/' && target.Has(step)) {
      target = target[step];
    } else if (target.IsArray() && std::from_chars(step.data(), last, index).ptr == last &&
               index < target.size()) {
      if (!budget_.Spend(target.size())) return budget_.status();
      target = ElementsOf(target)[index];
    } else {
      return InvalidField(FieldOf(reference), " points to nothing: ", reference.Brief());
    }
  }
  return target;
}

}  // namespace sardine::grammar
