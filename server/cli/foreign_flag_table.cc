#include "server/cli/foreign_flag_table.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "base/json.h"
#include "base/status.h"

namespace sardine::cli {
namespace {

using enum ForeignFlag::Takes;

// vLLM's 32k is 32,000, and its 32K is 32,768.
std::string WithoutUnit(const std::string& value) {
  constexpr std::pair<char, double> kUnits[] = {
      {'k', 1e3}, {'K', 0x1p10}, {'m', 1e6}, {'M', 0x1p20}};
  for (const auto& [letter, unit] : kUnits) {
    double count = 0;
    if (value.ends_with(letter) && absl::SimpleAtod(value.substr(0, value.size() - 1), &count) &&
        count > 0 && count < 1e6) {
      return Cat(std::llround(count * unit));
    }
  }
  return value;
}

// People write a number that is above any model's, to mean all.
std::string AllLayersByName(const std::string& value) {
  int64_t layers = 0;
  return absl::SimpleAtoi(value, &layers) && (layers < 0 || layers >= 99) ? "all" : value;
}

std::string JsonListAsCommas(const std::string& value) {
  const Json list = Json::Parse(value, "list").value_or(Json());
  std::string joined;
  const absl::Status read = list.ForEach([&](const Json& element) -> absl::Status {
    ASSIGN_OR_RETURN(const std::string text, element.String());
    joined += Cat(joined.empty() ? "" : ",", text);
    return absl::OkStatus();
  });
  return list.IsArray() && read.ok() ? joined : value;
}

// vLLM also takes {"name": "a", "path": "b"}.
std::string AdapterAsPair(const std::string& value) {
  const Json object = Json::Parse(value, "adapter").value_or(Json());
  const absl::StatusOr<std::string> name = object["name"].String();
  const absl::StatusOr<std::string> path = object["path"].String();
  return name.ok() && path.ok() ? Cat(*name, "=", *path) : value;
}

// Of {"image": 4} or image=4. No video or audio is taken here, so their limits hold anyway.
std::string ImageCount(const std::string& value) {
  if (value.starts_with("image=")) return value.substr(6, value.find(',') - 6);
  const Json limits = Json::Parse(value, "limits").value_or(Json());
  if (limits.IsObject() && limits["image"].IsNull()) return "any";
  const absl::StatusOr<int64_t> count = limits["image"].Int(0, INT32_MAX);
  return count.ok() ? Cat(*count) : value;
}

constexpr ForeignFlag Refused(std::string_view names, std::string_view advice = "") {
  return {.names = names, .advice = advice};
}

constexpr ForeignFlag kForeignFlags[] = {
    // Ours, with values as others write them.
    {"--dtype", kValue, "--dtype", "bfloat16=bf16 half=f16 float16=f16 float=f32 float32=f32 *"},
    {"--max-model-len", kValue, "--max-model-len", "-1= auto= *", "", WithoutUnit},
    {"--threads -t", kValue, "--threads", "-1= *"},
    {"--device -dev", kValue, "--device", "none=cpu CUDA0=cuda *"},
    {"--allowed-origins", kValue, "--allowed-origins", "*", "", JsonListAsCommas},

    // Other names for ours.
    {"--model -m --hf-repo -hf -hfr --model-id", kValue, "MODEL"},
    {"--port", kValue, "--http-port"},
    {"--alias -a", kValue, "--served-model-name"},
    {"--ctx-size -c", kValue, "--max-model-len", "0= -1= auto= *", "", WithoutUnit},
    {"--chat-template-file", kValue, "--chat-template"},
    {"--chat-template-kwargs", kValue, "--default-chat-template-kwargs"},
    {"-tp", kValue, "--tensor-parallel-size"},
    {"-pp", kValue, "--pipeline-parallel-size"},
    {"--max-num-seqs --parallel -np", kValue, "--max-seqs", "-1= *"},
    {"--max-num-batched-tokens --ubatch-size -ub", kValue, "--max-batch-tokens", "*", "",
     WithoutUnit},
    {.names = "--batch-size -b", .takes = kValue, .ours = "--max-batch-tokens", .gives_way = true},
    {"--gpu-memory-utilization", kValue, "--gpu-memory-share"},
    {"--n-gpu-layers --gpu-layers -ngl", kValue, "--device", "0=cpu all= auto=",
     "a model runs on one device, so use --device cuda or --device cpu", AllLayersByName},
    {"--kv-cache-dtype --cache-type-k -ctk --cache-type-v -ctv", kValue, "--kv-dtype",
     "auto= float16=f16 bfloat16=bf16 q8_0=int8 f16 bf16 f32 int8",
     "use --kv-dtype, whose smallest type is int8"},
    {"--quantization -q", kValue, "--quantize",
     "none None=none int8 int4 awq= awq_marlin= gptq= gptq_marlin= compressed-tensors= gguf= "
     "mxfp4= "
     "modelopt= modelopt_fp4=",
     "a quantized checkpoint needs no flag, and --quantize int8 or int4 rounds any other"},
    {"--no-enable-prefix-caching --no-cache-prompt", kNothing, "--no-prefix-cache"},
    {"--model-draft -md --hf-repo-draft -hfd", kValue, "--draft-model"},
    {"--draft --draft-n --draft-max --num-speculative-tokens", kValue, "--draft-tokens"},
    {"--lora-modules", kValues, "--lora", "*", "", AdapterAsPair},
    {"--limit-mm-per-prompt", kValue, "--max-images", "any= *", "use --max-images", ImageCount},
    {"--language-model-only --no-mmproj", kNothing, "--max-images=0"},
    {"--image-max-tokens", kValue, "--max-image-tokens"},
    {"--ssl-certfile --ssl-cert-file", kValue, "--tls-cert"},
    {"--ssl-keyfile --ssl-key-file", kValue, "--tls-key"},
    {"--uvicorn-log-level", kValue, "--log-level", "trace=debug critical=error *"},
    {"--verbose -v --log-verbose", kNothing, "--log-level=debug"},

    // What we do unasked, or work out from the model.
    {"--trust-remote-code --no-trust-remote-code --enforce-eager --no-enforce-eager "
     "--enable-prefix-caching --enable-chunked-prefill --enable-auto-tool-choice "
     "--enable-reasoning "
     "--enable-prompt-tokens-details --enable-tokenizer-info-endpoint --enable-request-id-headers "
     "--async-scheduling --disable-log-stats --disable-custom-all-reduce --enable-lora "
     "--enable-sleep-mode "
     "--jinja --embeddings --embedding --reranking --rerank --cont-batching -cb --cache-prompt "
     "--metrics --kv-unified -kvu --no-mmap --no-context-shift --no-warmup "
     "--headless",
     kNothing},
    {"--tool-call-parser --reasoning-parser --runner --task --guided-decoding-backend --swap-space "
     "--chat-template-content-format --max-loras --max-cpu-loras --max-lora-rank",
     kValue},
    {"--flash-attn -fa", kValueIfListed, "", "on off auto true false 1 0"},

    // Those that we match at one value.
    {"--data-parallel-size -dp", kValue, "", "1",
     "start a server for each replica, behind a router"},
    {"--distributed-executor-backend", kValue, "", "mp", "ranks are always processes of our own"},
    {"--tokenizer-mode --config-format", kValue, "", "auto hf"},
    {"--load-format", kValue, "", "auto safetensors gguf"},
    {"--convert", kValue, "", "auto none", "a model does the jobs that its files describe"},
    {"--generation-config", kValue, "", "auto",
     "the model's generation_config.json gives the defaults, and a request overrides them"},
    {"--max-logprobs", kValue, "", "20", "a request may always ask for up to 20"},
    {"--cpu-offload-gb", kValue, "", "0", "a model runs on one kind of device; see --quantize"},
    {"--n-predict --predict -n", kValue, "", "-1", "send max_tokens with each request"},
    {"--reasoning-format", kValue, "", "auto deepseek",
     "thinking always comes apart from the answer"},
    {"--reasoning-budget", kValue, "", "-1",
     R"(send thinking_token_budget with each request, or use --default-chat-template-kwargs '{"enable_thinking": false}')"},
    {"--reasoning -rea", kValue, "", "auto",
     R"(use --default-chat-template-kwargs, as with '{"enable_thinking": false}')"},

    Refused("--revision", "give MODEL as org/name@REVISION"),
    Refused("--hf-file -hff", "give MODEL as org/name:TAG, such as org/name:Q4_K_M"),
    Refused("--hf-token -hft", "set the variable HF_TOKEN"),
    Refused("--download-dir", "set the variable HF_HUB_CACHE"),
    Refused("--offline", "set the variable HF_HUB_OFFLINE"),
    Refused("--speculative-config --speculative-model", "use --draft-model and --draft-tokens"),
    Refused("--kv-cache-memory-bytes --num-gpu-blocks-override", "use --kv-cache-tokens"),
    Refused("--ssl-ca-certs --ssl-cert-reqs", "--tls-client-ca makes clients show a certificate"),
    Refused("--disable-log-requests --enable-log-requests --no-enable-log-requests --log-disable "
            "--disable-uvicorn-access-log --verbosity -lv",
            "use --log-level"),
    Refused("--threads-batch -tb", "--threads sets the threads of every step"),
    Refused("--timeout -to", "see --idle-timeout and --queue-timeout"),
    Refused("--seed -s --temp --temperature --top-k --top-p --min-p --repeat-penalty "
            "--presence-penalty --frequency-penalty --override-generation-config "
            "--return-tokens-as-token-ids",
            "send that setting with each request"),
    Refused("--hf-overrides --rope-scaling --rope-theta --rope-scale --rope-freq-base "
            "--rope-freq-scale --yarn-orig-ctx --override-kv --pooler-config --pooling",
            "edit the config files in the model's folder"),
    Refused("--lora-scaled --lora-init-without-apply --lora-dtype",
            "--lora NAME=FOLDER_OR_ID loads an adapter as peft wrote it"),
    Refused("--mmproj -mm", "images need a model's safetensors, which include its vision tower"),
    Refused("--mm-processor-kwargs", "use --max-image-tokens"),
    Refused("--mm-processor-cache-gb", "use --image-cache-mib"),
    Refused("--weight-transfer-config", "weights are read from files; see --admin-key-file"),
    Refused("--tokenizer --block-size --enable-expert-parallel "
            "--compilation-config --root-path --split-mode -sm --tensor-split "
            "-ts --main-gpu -mg --cpu-moe --n-cpu-moe --override-tensor -ot --mlock --numa "
            "--context-shift --cache-reuse --keep --no-jinja --no-webui --api-prefix"),
};

}  // namespace

std::span<const ForeignFlag> ForeignFlags() { return kForeignFlags; }

}  // namespace sardine::cli
