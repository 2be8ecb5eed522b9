#include "server/grpc/wire_limits.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "base/status.h"

namespace sardine::rpc {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using WireFormat = google::protobuf::internal::WireFormatLite;

struct Tally {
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
      if (field != nullptr && field->message_type() != nullptr &&
          kind == WireFormat::WIRETYPE_LENGTH_DELIMITED) {
        const CodedInputStream::Limit outer = in.ReadLengthAndPushLimit();
        if (!Add(in, *field->message_type())) return false;
        in.PopLimit(outer);
      } else if (!WireFormat::SkipField(&in, tag)) {
        return false;
      }
      if (field != nullptr && field->is_packable()) {
        integer_bytes += in.CurrentPosition() - start;
      } else {
        ++fields;
      }
    }
    return true;
  }
};

}  // namespace

absl::Status CheckWireLimits(grpc::ByteBuffer& bytes, const Descriptor& type) {
  grpc::ProtoBufferReader reader(&bytes);
  CodedInputStream in(&reader);
  Tally tally;
  tally.Add(in, type);
  if (tally.has_group)
    return Invalid("the request is not a well-formed ", type.full_name(), ": it has a group");
  if (tally.fits()) return absl::OkStatus();
  return Exhausted("the request is past the limit of ", kMaxRequestFields, " fields, or of ",
                   kMaxIntegerBytes, " bytes in lists of integers");
}

}  // namespace sardine::rpc
