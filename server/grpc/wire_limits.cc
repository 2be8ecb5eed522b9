#include "server/grpc/wire_limits.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <map>
#include <span>

#include "base/status.h"
#include "server/service/input_processor.h"
#include "server/tools/tool_prompt.h"

namespace sardine::rpc {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using WireFormat = google::protobuf::internal::WireFormatLite;

struct ListLimit {
  std::string_view field;  // Within the package.
  const char* path;        // In a request.
  int64_t limit;
  const char* unit = "entries";
};

// A request has each at most once.
constexpr std::string_view kPackage = "sardine.v1.";
constexpr ListLimit kListLimits[] = {
    {"Stopping.stop", "stopping.stop", service::kMaxStops, "strings"},
    {"Stopping.stop_token_ids", "stopping.stop_token_ids", service::kMaxListedTokens},
    {"Sampling.logit_bias", "sampling.logit_bias", service::kMaxListedTokens},
    {"Sampling.allowed_token_ids", "sampling.allowed_token_ids", service::kMaxAllowedTokens},
    {"ToolChoice.allowed", "tool_choice.allowed", tools::kMaxTools},
    {"Constraint.Choices.texts", "constraint.choices", service::kMaxChoiceTexts},
    {"Chat.messages", "chat.messages", service::kMaxMessages},
    {"Chat.tools", "chat.tools", tools::kMaxTools},
    {"ScoreRequest.inputs", "inputs", engine::kMaxInputs},
    {"EmbedRequest.inputs", "inputs", engine::kMaxInputs},
    {"ClassifyRequest.inputs", "inputs", engine::kMaxInputs},
    {"RerankRequest.documents", "documents", engine::kMaxInputs},
    {"DetokenizeRequest.token_ids", "token_ids", service::kMaxTokenizeTokens}};

// Once parsed, beyond the bytes of strings. A list of integers grows by doubling.
constexpr int64_t kParsedFieldBytes = 96;
constexpr int64_t kParsedIntegerBytes = 2 * sizeof(int64_t);

// Skips a packed list of varints. Gives their number, or -1 if the list is cut short.
int64_t SkipVarints(CodedInputStream& in) {
  int left = 0;
  if (!in.ReadVarintSizeAsInt(&left)) return -1;
  int64_t count = 0;
  while (left > 0) {
    const void* data = nullptr;
    int size = 0;
    if (!in.GetDirectBufferPointer(&data, &size)) return -1;
    const std::span bytes(static_cast<const uint8_t*>(data), std::min(size, left));
    count += std::ranges::count_if(bytes, [](uint8_t byte) { return byte < 0x80; });
    in.Skip(static_cast<int>(bytes.size()));
    left -= static_cast<int>(bytes.size());
  }
  return count;
}

struct Tally {
  std::map<const FieldDescriptor*, int64_t> entries;  // Of the lists.
  int64_t integers = 0;
  int64_t fields = 0;
  int64_t integer_bytes = 0;
  bool has_group = false;

  bool fits() const { return fields <= kMaxRequestFields && integer_bytes <= kMaxIntegerBytes; }

  // It goes no deeper than our messages nest. False when there is no point in going on.
  bool Add(CodedInputStream& in, const Descriptor& type) {
    for (uint32_t tag = in.ReadTag(); tag != 0; tag = in.ReadTag()) {
      const FieldDescriptor* field = type.FindFieldByNumber(WireFormat::GetTagFieldNumber(tag));
      const WireFormat::WireType kind = WireFormat::GetTagWireType(tag);
      has_group = kind == WireFormat::WIRETYPE_START_GROUP;
      if (has_group || !fits()) return false;
      const int start = in.CurrentPosition();
      const bool delimited = field != nullptr && kind == WireFormat::WIRETYPE_LENGTH_DELIMITED;
      int64_t count = 1;
      if (delimited && field->is_packable()) {
        count = SkipVarints(in);  // A request's packed lists all hold integers.
        if (count < 0) return false;
      } else if (delimited && field->message_type() != nullptr) {
        const CodedInputStream::Limit outer = in.ReadLengthAndPushLimit();
        if (!Add(in, *field->message_type())) return false;
        in.PopLimit(outer);
      } else if (!WireFormat::SkipField(&in, tag)) {
        return false;
      }
      if (field != nullptr && field->is_repeated()) entries[field] += count;
      if (field != nullptr && field->is_packable()) {
        integers += count;
        integer_bytes += in.CurrentPosition() - start;
      } else {
        ++fields;
      }
    }
    return true;
  }
};

}  // namespace

absl::StatusOr<int64_t> CheckWireLimits(grpc::ByteBuffer& bytes, const Descriptor& type) {
  grpc::ProtoBufferReader reader(&bytes);
  CodedInputStream in(&reader);
  Tally tally;
  tally.Add(in, type);
  if (tally.has_group)
    return Invalid("the request is not a well-formed ", type.full_name(), ": it has a group");
  if (!tally.fits()) {
    return Exhausted("the request is past the limit of ", kMaxRequestFields, " fields, or of ",
                     kMaxIntegerBytes, " bytes in lists of integers");
  }
  for (const ListLimit& list : kListLimits) {
    for (const auto& [field, count] : tally.entries) {
      if (count <= list.limit || field->full_name() != Cat(kPackage, list.field)) continue;
      return service::CheckCount(Field::AsSent(list.path), count, list.limit, list.unit);
    }
  }
  return static_cast<int64_t>(bytes.Length()) + tally.fields * kParsedFieldBytes +
         tally.integers * kParsedIntegerBytes;
}

}  // namespace sardine::rpc
