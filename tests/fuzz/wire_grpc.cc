#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <grpc/grpc.h>

#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "server/grpc/wire_limits.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/wire.h"

namespace sardine {
namespace {

namespace pb = google::protobuf;

// An empty message of each type that a method takes.
class Requests {
 public:
  Requests() {
    grpc_init();
    const auto program = std::filesystem::read_symlink("/proc/self/exe");
    pb::FileDescriptorSet files;
    SARDINE_CHECK(files.ParseFromString(
        ReadFile(program.parent_path() / "wire_fuzz.descriptors", INT32_MAX).value()));
    for (const pb::FileDescriptorProto& source : files.file()) {
      const pb::FileDescriptor* file = pool_.BuildFile(source);
      for (int i = 0; i < file->service_count(); ++i) Add(*file->service(i));
    }
    SARDINE_CHECK(!all_.empty());
  }

  const std::vector<const pb::Message*>& all() const { return all_; }

 private:
  void Add(const pb::ServiceDescriptor& service) {
    for (int i = 0; i < service.method_count(); ++i) {
      all_.push_back(factory_.GetPrototype(service.method(i)->input_type()));
    }
  }

  pb::DescriptorPool pool_;
  pb::DynamicMessageFactory factory_;
  std::vector<const pb::Message*> all_;
};

// The bytes arrive in two slices.
absl::Status Count(const std::string& bytes, size_t cut, const pb::Descriptor& type) {
  const grpc::Slice slices[] = {bytes.substr(0, cut), bytes.substr(cut)};
  grpc::ByteBuffer buffer(slices, 2);
  return rpc::CheckWireLimits(buffer, type).status();
}

}  // namespace

void FuzzGrpcMessage(std::string_view input) {
  static const Requests* const requests = new Requests();
  const pb::LogSilencer quiet;  // The parser logs each string that is not UTF-8.
  const std::string bytes(input);
  const size_t cut = RandomFrom(input)() % (input.size() + 1);
  for (const pb::Message* prototype : requests->all()) {
    const pb::Descriptor& type = *prototype->GetDescriptor();
    const absl::Status status = Count(bytes, cut, type);
    CheckRefusal(status);
    const std::unique_ptr<pb::Message> message(prototype->New());
    if (!status.ok() || !message->ParseFromString(bytes)) continue;
    // If the count gave up where the parser goes on, what follows would pass unlimited. So it must
    // see a group that comes last, here an empty one with the number 1.
    FUZZ_CHECK(!Count(bytes + "\x0B\x0C", cut, type).ok(), type.full_name());
  }
}

}  // namespace sardine
