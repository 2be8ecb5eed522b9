// Between protobuf messages and the service's own types.
#pragma once

#include <grpcpp/support/status.h>

#include "sardine/v1/inference.pb.h"
#include "server/grpc/convert_chat.h"
#include "server/service/model_choice.h"
#include "server/service/types.h"

namespace sardine::rpc {

absl::StatusOr<service::GenerateRequest> FromProto(v1::GenerateRequest request);
absl::StatusOr<service::ScoreRequest> FromProto(v1::ScoreRequest request);
absl::StatusOr<service::EmbedRequest> FromProto(v1::EmbedRequest request);
absl::StatusOr<service::RerankRequest> FromProto(v1::RerankRequest request);
absl::StatusOr<service::ClassifyRequest> FromProto(v1::ClassifyRequest request);

v1::GenerateResponse ToProto(const service::GenerateDelta& delta,
                             const service::ModelChoice& model);
v1::ScoreResponse ToProto(const service::ScoreReply& reply, const service::ModelChoice& model);
v1::EmbedResponse ToProto(const service::EmbedReply& reply, const service::ModelChoice& model);
v1::RerankResponse ToProto(const service::RerankReply& reply, const service::ModelChoice& model);
v1::ClassifyResponse ToProto(const service::ClassifyReply& reply,
                             const service::ModelChoice& model);
v1::GetModelInfoResponse ToProto(const service::ModelChoice& model);
v1::GetLoadResponse ToProto(const service::Load& load);

// Its message names fields as inference.proto does.
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace sardine::rpc
