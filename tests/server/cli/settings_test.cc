#include "server/cli/settings.h"

#include "base/status.h"
#include "server/cli/host.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace sardine::cli {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;

TEST(Settings, AFlagBeatsAVariableWhichBeatsTheFile) {
  const TempDir dir;
  const std::string file = dir.Write("c.json", R"({"model": "a/b", "max-seqs": 1, "max_queue": 1.0,
      "threads": 1, "no-prefix-cache": true, "kv-dtype": "f32", "max-model-len": null})");
  ASSERT_OK_AND_ASSIGN(
      const Settings settings,
      ReadSettings(
          {{"threads", "3"}},
          {{"SARDINE_THREADS", "2"}, {"SARDINE_MAX_SEQS", "2"}, {"SARDINE_PORT", "tcp://"}}, file));
  EXPECT_EQ(settings.threads, 3);
  EXPECT_EQ(settings.runtime.max_sequences, 2);
  EXPECT_EQ(settings.max_queue, 1);
  EXPECT_EQ(settings.grpc_port, 50051);
  EXPECT_EQ(settings.http_port, 8000);
  EXPECT_EQ(settings.models.at(0).served_model_name, "a/b");
  EXPECT_EQ(settings.runtime.compute.kv_dtype, DType::kF32);
  EXPECT_FALSE(settings.runtime.prefix_cache);
}

TEST(Settings, ErrorsNameWhereTheValueCameFrom) {
  const TempDir dir;
  const auto from_file = [&](std::string_view text) {
    return ErrorOf(ReadSettings({}, {}, dir.Write("c.json", text)));
  };
  EXPECT_THAT(from_file(R"({"max_seq": 4})"),
              EndsWith("c.json: max_seq is not a setting; did you mean max-seqs?"));
  EXPECT_THAT(from_file(R"({"threads": 1.5})"),
              EndsWith(R"(threads must be an integer from 1 to 1024, not "1.5")"));
  EXPECT_THAT(from_file(R"({"host": ["a"]})"), HasSubstr("host must be a single value"));
  EXPECT_THAT(from_file(R"({"max-seqs": 1, "max_seqs": 2})"), HasSubstr("two spellings"));
  EXPECT_THAT(ErrorOf(ReadSettings({{"grpc-port", "4294967297"}}, {}, "")),
              HasSubstr("--grpc-port must be"));
  EXPECT_EQ(ErrorOf(ReadSettings({}, {{"SARDINE_KV_DTYPE", "fp8"}}, "")),
            R"(SARDINE_KV_DTYPE must be one of scaled16, f16, bf16, f32, int8, not "fp8")");
}

TEST(Settings, AFileReadsAlikeWithCommentsAByteOrderMarkAndCrlf) {
  const TempDir dir;
  const auto read = [&](std::string_view text) {
    return ReadSettings({}, {}, dir.Write("c.json", text));
  };
  ASSERT_OK_AND_ASSIGN(const Settings settings,
                       read("\xEF\xBB\xBF// It's \"one\r\n{ # \"threads\": 1,\r\n\r\n"
                            R"( "model": "a//b#\"/*\\", /* "{ \xFF)"
                            "\r\n **/ \"max-seqs\"/**/: 3 } // no newline"));
  EXPECT_EQ(settings.model, R"(a//b#"/*\)");
  EXPECT_EQ(settings.runtime.max_sequences, 3);
  EXPECT_FALSE(settings.threads);
  EXPECT_THAT(ErrorOf(read("{} /*/")), EndsWith("c.json: a /* comment has no end"));
  EXPECT_THAT(ErrorOf(read("/*\n\n*/ {,}")), HasSubstr("line 3"));
  EXPECT_THAT(ErrorOf(read("\"\\")), HasSubstr("not valid JSON"));
}

TEST(Settings, EachModelStartsFromTheCommonSettingsAndMayHaveItsOwn) {
  const TempDir dir;
  const std::string file = dir.Write("c.json", R"({"max-seqs": 3, "max-model-len": 99, "models": [
      "a/b", "small=a/b", {"model": "c/d", "max_seqs": 5, "max-model-len": 7}]})");
  const auto read = [&](const Environment& environment, const std::vector<std::string>& given) {
    std::string all;
    const Settings settings = ReadSettings({{"max-seqs", "4"}}, environment, file, given).value();
    for (const ModelSettings& m : settings.models) {
      all += Cat(m.served_model_name, " ", m.model, " ", m.runtime.max_sequences,
                 m.runtime.context_is_cap ? " <=" : " ", m.runtime.context.value_or(0), ";");
    }
    return all;
  };
  EXPECT_EQ(read({}, {}), "a/b a/b 4 <=99;small a/b 4 <=99;c/d c/d 5 7;");
  EXPECT_EQ(read({{"SARDINE_MODEL", "x=y/z"}}, {}), "x y/z 4 99;");
  EXPECT_EQ(read({{"SARDINE_MODEL", "y/z"}}, {"p/q", "r=s=t"}), "p/q p/q 4 <=99;r s=t 4 <=99;");
  const std::string folder = dir.Write("lr=3", "");
  EXPECT_EQ(read({}, {folder}), Cat(folder, " ", folder, " 4 99;"));
}

TEST(Settings, AdaptersBelongToOneModel) {
  const TempDir dir;
  const std::string file = dir.Write("c.json", R"({"models": [
      {"model": "m", "lora": ["a=runs/lr=3,wd=1", "b=org/name"]}, {"model": "n", "lora": "c=d"}]})");
  ASSERT_OK_AND_ASSIGN(const Settings settings, ReadSettings({}, {}, file));
  std::string all;
  for (const ModelSettings& model : settings.models) {
    for (const AdapterSetting& a : model.adapters)
      all += Cat(model.model, " ", a.name, " ", a.source, ";");
  }
  EXPECT_EQ(all, "m a runs/lr=3,wd=1;m b org/name;n c d;");
}

TEST(Settings, ABadListOfModelsIsNamed) {
  const TempDir dir;
  for (const auto& [text, error] : std::map<std::string, std::string>{
           {R"("models": [])", "models is empty"},
           {R"("models": "a")", "models must be an array"},
           {R"("models": [3])", "models[0] must be a string or an object"},
           {R"("models": [{}])", "models[0].model is missing"},
           {R"("models": ["a", "a=b"])", "two models have the name"},
           {R"("models": ["=b"])", "NAME=MODEL"},
           {R"("models": [{"model": "a", "host": "b"}])", "of the whole server"},
           {R"("models": [{"model": "a", "dtyp": "b"}])", "did you mean dtype"},
           {R"("lora": "a.gguf")", "must be NAME=FOLDER_OR_ID"},
           {R"("lora": " a=b")", "no space at either end"},
           {R"("lora": ["a=b", "a=c"])", "is taken"},
           {R"("models": ["a", {"model": "b", "lora": "a=c"}])", "is taken"},
           {R"("models": ["a", "b"], "lora": "c=d")", "lora goes in an entry"},
           {R"("models": ["a"], "model": "b")", "cannot both"},
           {R"("models": ["a", "b"], "served-model-name": "c")", "with several models"}}) {
    const std::string file = dir.Write("c.json", Cat("{", text, "}"));
    EXPECT_THAT(ErrorOf(ReadSettings({}, {}, file)), HasSubstr(error));
  }
}

int CoresWith(const std::map<std::string, std::string>& files) {
  const TempDir root;
  for (const auto& [name, content] : files) root.Write(name, content);
  return UsableCores(root.path(), 32);
}

TEST(Host, ThreadsFollowTheCpuQuota) {
  EXPECT_EQ(CoresWith({}), 32);
  EXPECT_EQ(CoresWith({{"sys/fs/cgroup/cpu.max", "250000 100000\n"}}), 2);
  EXPECT_EQ(CoresWith({{"sys/fs/cgroup/cpu.max", "50000 100000\n"}}), 1);
  EXPECT_EQ(CoresWith({{"sys/fs/cgroup/cpu.max", "max 100000\n"}}), 32);
  EXPECT_EQ(CoresWith({{"proc/self/cgroup", "0::/a/b\n"},
                       {"sys/fs/cgroup/a/cpu.max", "300000 100000\n"},
                       {"sys/fs/cgroup/a/b/cpu.max", "max 100000\n"}}),
            3);
  EXPECT_EQ(CoresWith({{"proc/self/cgroup", "3:cpuset:/x\n2:cpu,cpuacct:/a\n"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"},
                       {"sys/fs/cgroup/cpu/a/cpu.cfs_quota_us", "400000\n"},
                       {"sys/fs/cgroup/cpu/a/cpu.cfs_period_us", "100000\n"}}),
            4);
}

TEST(Host, MemoryIsTheLesserOfWhatIsFreeAndTheLimit) {
  const TempDir root;
  root.Write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 2000 kB\n");
  root.Write("sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(UsableMemory(root.path()), 2048000);
  root.Write("sys/fs/cgroup/memory.max", "1000000\n");
  EXPECT_EQ(UsableMemory(root.path()), 1000000);
  root.Write("sys/fs/cgroup/memory.high", "2000000\n");
  EXPECT_EQ(UsableMemory(root.path()), 1000000);
  root.Write("proc/self/cgroup", "0::/a/b\n");
  root.Write("sys/fs/cgroup/a/b/memory.high", "900000\n");
  EXPECT_EQ(UsableMemory(root.path()), 900000);
  root.Write("sys/fs/cgroup/a/memory.high", "800000\n");
  EXPECT_EQ(UsableMemory(root.path()), 800000);
}

}  // namespace
}  // namespace sardine::cli
