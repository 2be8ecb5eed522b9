#include "server/grpc/reflection.h"

#include <google/protobuf/descriptor.pb.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <vector>

#include "grpc/health/v1/health.pb.h"
#include "grpc/reflection/v1/reflection.pb.h"
#include "sardine/v1/admin.pb.h"
#include "sardine/v1/attention.pb.h"
#include "sardine/v1/inference.pb.h"

namespace sardine::rpc {
namespace {

using google::protobuf::FileDescriptor;
using Question = grpc::reflection::v1::ServerReflectionRequest;
using Answer = grpc::reflection::v1::ServerReflectionResponse;
using Wire = grpc::SerializationTraits<google::protobuf::MessageLite>;

constexpr size_t kMaxQuestionBytes = 4096;

// Each has one service.
std::vector<const FileDescriptor*> ServedFiles(bool admin) {
  std::vector<const FileDescriptor*> files = {
      v1::GenerateRequest::descriptor()->file(), v1::AttendRequest::descriptor()->file(),
      grpc::health::v1::HealthCheckRequest::descriptor()->file(), Question::descriptor()->file()};
  if (admin) files.push_back(v1::AdminResponse::descriptor()->file());
  return files;
}

void AddFile(const FileDescriptor& file, Answer& answer) {
  google::protobuf::FileDescriptorProto proto;
  file.CopyTo(&proto);
  answer.mutable_file_descriptor_response()->add_file_descriptor_proto(proto.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i) AddFile(*file.dependency(i), answer);
}

Answer AnswerTo(const Question& question, bool admin) {
  Answer answer;
  answer.set_valid_host(question.host());
  *answer.mutable_original_request() = question;
  const auto files = ServedFiles(admin);
  const google::protobuf::DescriptorPool& pool = *files[0]->pool();
  const FileDescriptor* file = nullptr;
  if (question.has_file_by_filename()) file = pool.FindFileByName(question.file_by_filename());
  if (question.has_file_containing_symbol()) {
    file = pool.FindFileContainingSymbol(question.file_containing_symbol());
  }
  const std::string& extended = question.all_extension_numbers_of_type();
  if (file != nullptr) {
    AddFile(*file, answer);
  } else if (question.has_list_services()) {
    for (const FileDescriptor* served : files) {
      auto& entry = *answer.mutable_list_services_response()->add_service();
      entry.set_name(served->service(0)->full_name());
    }
  } else if (pool.FindMessageTypeByName(extended) != nullptr) {
    answer.mutable_all_extension_numbers_response()->set_base_type_name(extended);
  } else {
    answer.mutable_error_response()->set_error_code(grpc::NOT_FOUND);
    answer.mutable_error_response()->set_error_message("there is no such file, symbol or type");
  }
  return answer;
}

class ReflectionStream : public grpc::ServerGenericBidiReactor {
 public:
  explicit ReflectionStream(bool admin) : admin_(admin) { StartRead(&received_); }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::OK);
    Question question;
    if (received_.Length() > kMaxQuestionBytes || !Wire::Deserialize(&received_, &question).ok()) {
      return Finish({grpc::INVALID_ARGUMENT, "the request is malformed, or over 4096 bytes"});
    }
    bool owned = false;
    sending_.Clear();
    const grpc::Status status = Wire::Serialize(AnswerTo(question, admin_), &sending_, &owned);
    status.ok() ? StartWrite(&sending_) : Finish(status);
  }

  void OnWriteDone(bool ok) override {
    ok ? StartRead(&received_) : Finish(grpc::Status::CANCELLED);
  }

  void OnDone() override { delete this; }

  const bool admin_;
  grpc::ByteBuffer received_;
  grpc::ByteBuffer sending_;
};

}  // namespace

bool IsReflection(std::string_view method) {
  return method == "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" ||
         method == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
}

grpc::ServerGenericBidiReactor* ServeReflection(bool admin) { return new ReflectionStream(admin); }

}  // namespace sardine::rpc
