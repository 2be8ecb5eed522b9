// MPNet: RoBERTa's positions, and a bias by distance that all layers share.
#include <algorithm>
#include <bit>

#include "engine/model/families/common/bert_like.h"
#include "engine/model/families/families.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

constexpr int kBucketsEachWay = 16;
constexpr int kFarthestBucketed = 128;

// The first 8 distances have one each, and then there are two for each doubling.
int BucketOf(int distance) {
  const auto far = static_cast<unsigned>(std::abs(distance));
  const int bucket = static_cast<int>(far < 8 ? far : std::bit_width(far * far) + 1);
  return std::min(bucket, kBucketsEachWay - 1) + (distance > 0 ? kBucketsEachWay : 0);
}

absl::Status ReadMpNet(const Json& json, ModelConfig& config) {
  config.padding_id = 1;  // Whatever the config says.
  RETURN_IF_ERROR(ReadBertLike(json, config));
  RETURN_IF_ERROR(RefuseSettings(json, {{{"relative_attention_num_buckets", "32"}}}));
  config.segments = 0;
  constexpr int kReach = kFarthestBucketed + kernels::kFlatDistances;
  std::vector<int> buckets;
  for (int distance = -kReach; distance <= kReach; ++distance)
    buckets.push_back(BucketOf(distance));
  for (LayerConfig& layer : config.layers) {
    layer.attention().distance_buckets = buckets;
    layer.attention().buckets = 2 * kBucketsEachWay;
  }
  TensorNames& names = config.names;
  names.bases = {"mpnet."};
  names.distance_bias = "encoder.relative_attention_bias";
  names.norms[0] = "attention.LayerNorm";
  names.qkv = {"attention.attn.q", "attention.attn.k", "attention.attn.v"};
  names.output = "attention.attn.o";
  names.classifier_hidden = "classifier.dense";
  names.classifier = "classifier.out_proj";
  return absl::OkStatus();
}

}  // namespace

const Family kMpNet = {"mpnet", "MPNet", ReadMpNet, /*encoder=*/true};

}  // namespace sardine::model
