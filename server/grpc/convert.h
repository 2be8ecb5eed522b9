// Between protobuf messages and the service's own types.
#pragma once

#include <grpcpp/support/status.h>

#include "sardine/v1/inference.pb.h"
#include "server/grpc/convert_chat.h"
#include "server/service/service.h"

namespace sardine {

absl::StatusOr<GenerateRequest> FromProto(v1::GenerateRequest request);
absl::StatusOr<ScoreRequest> FromProto(v1::ScoreRequest request);
absl::StatusOr<EmbedRequest> FromProto(v1::EmbedRequest request);
absl::StatusOr<RerankRequest> FromProto(v1::RerankRequest request);

v1::GenerateResponse ToProto(const GenerateDelta& delta, const ServedModel& model);
v1::ScoreResponse ToProto(const ScoreReply& reply, const ServedModel& model);
v1::EmbedResponse ToProto(const EmbedReply& reply, const ServedModel& model);
v1::RerankResponse ToProto(const RerankReply& reply, const ServedModel& model);
v1::GetModelInfoResponse ToProto(const ServedModel& model);
v1::GetLoadResponse ToProto(const Load& load);

// The two libraries number their codes alike.
inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

}  // namespace sardine
