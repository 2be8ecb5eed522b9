// The encoder's cache, its queue and its threads. tower_test.cc has what depends on a backend.
#include "engine/vision/encoder.h"

#include <condition_variable>
#include <mutex>
#include <new>
#include <random>
#include <set>
#include <thread>

#include "base/busy.h"
#include "base/error_details.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/engine/vision/made_up_tower.h"
#include "tests/support/eventually.h"
#include "tests/support/status_matchers.h"

namespace sardine::vision {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kTokenBytes = 2 * kMadeUpHidden * sizeof(float);

// Holds back whoever passes, until it is told how many more may.
class Turnstile {
 public:
  void Pass() {
    std::unique_lock lock(mutex_);
    ++waiting_;
    changed_.wait(lock, [this] { return allowed_ > 0; });
    --allowed_;
    --waiting_;
  }
  void Allow(int64_t count) {
    const std::lock_guard lock(mutex_);
    allowed_ = count;
    changed_.notify_all();
  }
  void Open() { Allow(INT64_MAX); }
  bool Holds() {
    const std::lock_guard lock(mutex_);
    return waiting_ > 0 && allowed_ == 0;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t allowed_ = INT64_MAX;
  int waiting_ = 0;
};

// A CPU that can be made to fail, and that counts what it is asked for.
class WatchedBackend final : public kernels::cpu::CpuBackend {
 public:
  using CpuBackend::CpuBackend;

  absl::StatusOr<kernels::Owned<kernels::Rows>> Allocate(int count, int width,
                                                         DType dtype) override {
    if (full) return Exhausted("the device is full");
    bytes += int64_t{count} * width * SizeOf(dtype);
    return CpuBackend::Allocate(count, width, dtype);
  }
  absl::StatusOr<kernels::Owned<kernels::KvCache>> AllocateKv(const kernels::KvShape& shape,
                                                              int32_t pages) override {
    bytes += pages * KvPageBytes(shape);
    return CpuBackend::AllocateKv(shape, pages);
  }
  absl::Status EndStep() override {
    const absl::Status status = CpuBackend::EndStep();
    return broken ? absl::InternalError("the device failed") : status;
  }

  std::atomic<bool> full = false;
  std::atomic<bool> broken = false;
  std::atomic<int64_t> bytes = 0;
};

bool IsReady(const std::future<Insets>& reply) {
  return reply.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

class EncoderTest : public testing::Test {
 protected:
  // Each part is one short step.
  void Load(int32_t context = 2000, std::optional<int32_t> cached_tokens = {}) {
    const EncoderOptions options = {.hidden = kMadeUpHidden,
                                    .context = context,
                                    .cache_bytes = cached_tokens.value_or(context) * kTokenBytes,
                                    .part_seconds = 0,
                                    .take_turn = [this](const auto& work) {
                                      turns.Pass();
                                      work();
                                    }};
    ASSERT_OK_AND_ASSIGN(const Json config, Json::Parse(MadeUpFamilies()[3].config, "config"));
    ASSERT_OK_AND_ASSIGN(needs, Encoder::Survey(config, processor, *tensors, backend, options));
    ASSERT_OK_AND_ASSIGN(encoder,
                         Encoder::Load(config, processor, *tensors, backend, backend, options));
  }
  void TearDown() override { turns.Open(); }

  std::future<Insets> Ask(std::vector<Picture> pictures, uint64_t tenant = 0, uint64_t scope = 0) {
    return Send(*encoder, {std::move(pictures), tenant, scope});
  }
  std::vector<float> Vectors(std::vector<Picture> pictures, uint64_t tenant = 0) {
    const Insets insets = Ask(std::move(pictures), tenant).get();
    EXPECT_OK(insets);
    return insets.ok() ? VectorsOf(*insets) : std::vector<float>();
  }
  // Lets so many parts run, and waits for the tower to ask for the next.
  void RunParts(int count) {
    turns.Allow(count);
    ASSERT_TRUE(Eventually([this] { return turns.Holds(); }));
  }

  const kernels::cpu::KernelSet kernel_set = kernels::cpu::SupportedKernelSets().front();
  ThreadPool pool{std::vector{Team{.threads = 2}}};
  kernels::plan::PlanCache plans;
  WatchedBackend backend{kernel_set, pool, plans};
  MadeUpProcessor processor{1100};
  std::unique_ptr<model::Tensors> tensors = MadeUpTensors();
  Turnstile turns;
  EncoderNeeds needs;
  std::unique_ptr<Encoder> encoder;
};

TEST_F(EncoderTest, GivesAnInsetForEachViewThatOutlivesIt) {
  Load();
  ASSERT_OK_AND_ASSIGN(const auto insets,
                       Ask({MadeUpPicture(2, 3, 1, 2), MadeUpPicture(4, 1, 2)}).get());
  const std::vector<float> before = VectorsOf(insets);
  encoder.reset();
  ASSERT_EQ(insets.size(), 3);
  EXPECT_EQ(std::tuple(insets[1].rows, insets[1].columns, insets[1].depth), std::tuple(2, 3, 2));
  EXPECT_EQ(std::tuple(insets[2].rows, insets[2].columns), std::tuple(4, 1));
  EXPECT_EQ(std::set({insets[0].key, insets[1].key, insets[2].key}).size(), 3);
  EXPECT_EQ(VectorsOf(insets), before);
}

TEST_F(EncoderTest, APictureSeenBeforeIsNeitherDecodedNorEncoded) {
  Load();
  const std::vector<float> first = Vectors({MadeUpPicture(3, 3, 1)});
  const int64_t parts = encoder->Stats().parts;
  std::future<Insets> again = Ask({MadeUpPicture(3, 3, 1)}, /*tenant=*/1);
  ASSERT_TRUE(IsReady(again));
  EXPECT_EQ(VectorsOf(*again.get()), first);
  const EncoderStats stats = encoder->Stats();
  EXPECT_EQ(
      std::tuple(processor.cuts(), stats.encoded, stats.hits, stats.parts, stats.cached_bytes),
      std::tuple(1, 1, 1, parts, 9 * kTokenBytes));
  EXPECT_NE(Vectors({MadeUpPicture(3, 3, 2)}), first);
}

TEST_F(EncoderTest, AScopeFindsOnlyItsOwnAndATenantClearsOnlyItsOwn) {
  Load();
  const auto cuts_after = [this](uint64_t tenant) {
    EXPECT_OK(Ask({MadeUpPicture(3, 3, 1)}, tenant, /*scope=*/tenant).get());
    return processor.cuts();
  };
  EXPECT_EQ(cuts_after(1), 1);
  EXPECT_EQ(cuts_after(2), 2);
  encoder->ClearCache(1);
  EXPECT_EQ(cuts_after(2), 2);
  EXPECT_EQ(cuts_after(1), 3);
  encoder->ClearCache({});
  EXPECT_TRUE(Eventually([this] { return encoder->Stats().cached_bytes == 0; }));
}

TEST_F(EncoderTest, EqualPicturesInFlightAreEncodedOnceEvenIfTheFirstToAskLeaves) {
  Load();
  turns.Allow(0);
  std::atomic<bool> left = false;
  const Picture picture = MadeUpPicture(6, 6, 1);
  Send(*encoder, {.pictures = {picture}, .ended = [&] { return left.load(); }});
  auto second = Ask({picture, picture}, 1);
  RunParts(2);
  left = true;
  turns.Open();
  ASSERT_OK_AND_ASSIGN(const auto insets, second.get());
  EXPECT_EQ(insets[0].vectors, insets[1].vectors);
  EXPECT_EQ(std::tuple(processor.cuts(), encoder->Stats().encoded), std::tuple(1, 1));
  encoder.reset();
}

TEST_F(EncoderTest, EvictsTheLeastRecentlyUsed) {
  Load(/*context=*/30);
  const auto cuts_after = [this](int seed) {
    EXPECT_EQ(Vectors({MadeUpPicture(2, 5, seed)}).size(), 200);
    EXPECT_LE(encoder->Stats().cached_bytes, 30 * kTokenBytes);
    return processor.cuts();
  };
  for (const int seed : {1, 2, 3, 1}) cuts_after(seed);
  EXPECT_EQ(cuts_after(4), 4);
  EXPECT_EQ(cuts_after(1), 4);
  EXPECT_EQ(cuts_after(3), 4);
  EXPECT_EQ(cuts_after(2), 5);
}

TEST_F(EncoderTest, NewWorkWaitsForVectorsInUseEvenOnceTheyAreCleared) {
  Load(/*context=*/30);
  Insets held = Ask({MadeUpPicture(4, 5, 1)}).get();
  encoder->ClearCache({});
  std::atomic<int> looks = 0;
  std::atomic<int> starts = 0;
  auto waiting = Send(*encoder, {.pictures = {MadeUpPicture(4, 5, 2)},
                                 .ended = [&looks] { return ++looks < 0; },
                                 .started = [&starts] { ++starts; }});
  ASSERT_TRUE(Eventually([&looks] { return looks > 2; }));
  EXPECT_EQ(std::tuple(IsReady(waiting), starts.load(), processor.cuts()), std::tuple(false, 0, 1));
  held->clear();
  EXPECT_OK(waiting.get());
  EXPECT_EQ(starts, 1);
  encoder.reset();
}

TEST_F(EncoderTest, OnlyVectorsInUseGoPastTheCachesSize) {
  Load(/*context=*/2000, /*cached_tokens=*/25);
  std::vector<Insets> held;
  held.reserve(8);
  for (int seed = 0; seed < 8; ++seed) held.push_back(Ask({MadeUpPicture(2, 5, seed)}).get());
  EXPECT_EQ(encoder->Stats().cached_bytes, 80 * kTokenBytes);
  held.clear();
  EXPECT_TRUE(Eventually([this] { return encoder->Stats().cached_bytes == 20 * kTokenBytes; }));
}

TEST_F(EncoderTest, WhatOneTenantHoldsLeavesAnotherAllItsRoom) {
  Load(/*context=*/30);
  const Picture shared = MadeUpPicture(5, 6, 1);
  EXPECT_OK(Ask({shared}, 2).get());
  Insets held = Ask({shared}, 1).get();
  auto waiting = Ask({MadeUpPicture(1, 1, 2)}, 1);
  EXPECT_OK(Ask({shared}, 1).get());
  EXPECT_OK(Ask({MadeUpPicture(5, 6, 3)}, 2).get());
  EXPECT_FALSE(IsReady(waiting));
  held->clear();
  EXPECT_OK(waiting.get());
}

TEST_F(EncoderTest, RefusesWhatCouldNeverFit) {
  Load(/*context=*/30);
  const Insets reply = Ask({MadeUpPicture(4, 5, 1), MadeUpPicture(4, 5, 2)}).get();
  EXPECT_THAT(ErrorOf(reply), HasSubstr("picture 2 takes the images past the model's context"));
  EXPECT_EQ(DetailsOf(reply.status()).kind, ErrorKind::kContextLength);
}

TEST_F(EncoderTest, DropsTheWorkOfARequestThatHasEnded) {
  Load();
  turns.Allow(0);
  std::atomic<bool> left = false;
  auto reply = Send(*encoder, {.pictures = {MadeUpPicture(20, 20, 1, 3), MadeUpPicture(20, 20, 2)},
                               .ended = [&left] { return left.load(); }});
  RunParts(5);
  left = true;
  turns.Open();
  EXPECT_THROW(static_cast<void>(reply.get()), std::future_error);  // It never had a reply.
  EXPECT_TRUE(Eventually([this] { return encoder->Stats().cached_bytes == 0; }));
  EXPECT_EQ(std::tuple(encoder->Stats().parts, encoder->Stats().encoded, processor.cuts()),
            std::tuple(6, 0, 1));
}

TEST_F(EncoderTest, AViewKeepsItsBitsWhenThoseBesideItAreDropped) {
  Load();
  const std::vector<float> alone = Vectors({MadeUpPicture(5, 3, 2)});
  for (const int parts : {1, 4, 9, 15, 25}) {
    encoder->ClearCache({});
    turns.Allow(0);
    Ask({MadeUpPicture(1, 1, 9)});  // The others are packed while it waits.
    RunParts(0);
    const int cuts = processor.cuts();
    std::atomic<bool> left = false;
    const auto ended = [&left] { return left.load(); };
    const auto before = Send(*encoder, {{MadeUpPicture(3, 7, 1)}, 1, 0, ended});
    auto kept = Ask({MadeUpPicture(5, 3, 2)}, 2);
    const auto after = Send(*encoder, {{MadeUpPicture(6, 5, 3)}, 3, 0, ended});
    ASSERT_TRUE(Eventually([&] { return processor.cuts() == cuts + 3; }));
    RunParts(7 + parts);
    left = true;
    turns.Open();
    EXPECT_EQ(VectorsOf(*kept.get()), alone);
    before.wait();
    after.wait();
  }
}

TEST_F(EncoderTest, ASmallPictureOvertakesAnotherTenantsHugeOnes) {
  Load(/*context=*/8000);
  turns.Allow(0);
  std::vector<std::future<Insets>> huge;
  huge.reserve(12);
  for (int seed = 0; seed < 12; ++seed) huge.push_back(Ask({MadeUpPicture(30, 35, seed)}, 1));
  RunParts(10);
  EXPECT_LE(processor.cuts(), 2);
  auto small = Ask({MadeUpPicture(2, 2, 100)}, 2);
  ASSERT_TRUE(Eventually([this] { return processor.cuts() == 3; }));
  for (int part = 0; part < 400 && !IsReady(small); ++part) RunParts(1);
  EXPECT_TRUE(IsReady(small));
  EXPECT_FALSE(IsReady(huge[0]));
  turns.Open();
  encoder.reset();
  EXPECT_EQ(huge.back().get().status().code(), absl::StatusCode::kUnavailable);
}

TEST_F(EncoderTest, TenantsTakeTurnsWithViewsOfOneSize) {
  Load(/*context=*/20000);
  turns.Allow(0);
  auto many = Ask({MadeUpPicture(16, 16, 1, 60)}, 1);
  RunParts(1);
  auto one = Ask({MadeUpPicture(16, 16, 2)}, 2);
  ASSERT_TRUE(Eventually([this] { return processor.cuts() == 2; }));
  for (int round = 0; round < 100 && !IsReady(one); ++round) RunParts(50);
  EXPECT_TRUE(IsReady(one));
  EXPECT_FALSE(IsReady(many));
}

TEST_F(EncoderTest, ABrokenFileFailsEachRequestUnderItsOwnName) {
  Load();
  Picture broken = MadeUpPicture(2, 2, -1);
  for (const char* name : {"messages[0].content[1]", "input[3]"}) {
    broken.field = name;
    const absl::Status status = Ask({MadeUpPicture(2, 2, 1), broken}).get().status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
    EXPECT_EQ(ErrorOf(status), Cat(name, " is broken"));
    EXPECT_EQ(DetailsOf(status).at_fault.value_or(Field("")).Path(), name);
  }
  Picture lying = MadeUpPicture(2, 2, 2);
  lying.layout = MadeUpPicture(2, 3, 2).layout;
  EXPECT_THAT(ErrorOf(Ask({lying}).get()), HasSubstr("picture 2 does not have the size"));
}

TEST_F(EncoderTest, NumbersThatAreNotFiniteFailOnlyTheirPictureAndAreNotCached) {
  Load();
  const std::vector<float> alone = Vectors({MadeUpPicture(3, 2, 1)});
  for (int round = 0; round < 2; ++round) {
    encoder->ClearCache(0);
    turns.Allow(0);
    Ask({MadeUpPicture(1, 1, 9)});  // The others are packed while it waits.
    RunParts(0);
    auto poisoned = Ask({PoisonedPicture()}, 1);
    auto beside = Ask({MadeUpPicture(3, 2, 1)});
    ASSERT_TRUE(Eventually([&] { return processor.cuts() == 4 + 3 * round; }));
    turns.Open();
    EXPECT_THAT(ErrorOf(poisoned.get()), HasSubstr("gives numbers that are not finite"));
    EXPECT_EQ(VectorsOf(*beside.get()), alone);
  }
}

TEST_F(EncoderTest, GoesOnAfterTheDeviceOrMemoryHasFailed) {
  Load();
  const Picture picture = MadeUpPicture(3, 3, 1);
  backend.full = true;
  EXPECT_EQ(ErrorOf(Ask({picture}).get()), "the device is full");
  backend.full = false;
  backend.broken = true;
  EXPECT_EQ(ErrorOf(Ask({picture}).get()), "the device failed");
  backend.broken = false;
  processor.on_cut = [] { throw std::bad_alloc(); };
  EXPECT_TRUE(IsBusy(Ask({picture}).get().status()));
  processor.on_cut = nullptr;
  const std::vector<float> after = Vectors({picture});
  Load();
  EXPECT_EQ(Vectors({picture}), after);
}

TEST_F(EncoderTest, TakesWorkMemoryOnlyOnceItIsUsedAndNoMoreThanSurveyed) {
  Load();
  EXPECT_LT(backend.bytes.exchange(0), needs.work_bytes / 100);
  for (const int side : {1, 17, 33}) Vectors({MadeUpPicture(side, side, 1)});
  EXPECT_LE(backend.bytes, needs.work_bytes);
  EXPECT_GT(backend.bytes, needs.work_bytes * 0.7);
  const int64_t roomy = needs.work_bytes;
  Load(/*context=*/100);
  EXPECT_LT(needs.work_bytes, roomy * 0.6);
}

TEST(Encoder, EveryKindOfCpuGivesTheSameBits) {
  const MadeUpProcessor processor(300);
  kernels::plan::PlanCache plans;
  const EncoderOptions options = {.quantization = kernels::Quantization::kInt16,
                                  .kv_dtype = DType::kScaled16,
                                  .hidden = kMadeUpHidden,
                                  .context = 300,
                                  .take_turn = [](const auto& work) { work(); }};
  for (const MadeUpFamily& family : MadeUpFamilies()) {
    ASSERT_OK_AND_ASSIGN(const Json config, Json::Parse(family.config, "config"));
    std::set<std::vector<float>> results;
    for (const kernels::cpu::KernelSet& kernel_set : kernels::cpu::SupportedKernelSets()) {
      const auto backend = MakeCpuBackend(kernel_set, 2, plans);
      ASSERT_OK_AND_ASSIGN(const auto encoder, Encoder::Load(config, processor, *MadeUpTensors(),
                                                             *backend, *backend, options));
      ASSERT_OK_AND_ASSIGN(const auto insets, Send(*encoder, {{MadeUpPicture(11, 13, 1)}}).get());
      results.insert(VectorsOf(insets));
    }
    EXPECT_EQ(results.size(), 1) << family.name;
  }
}

// Room is short, and requests share pictures, leave, and hold their vectors for a while.
TEST_F(EncoderTest, ManyThreadsGetTheBitsThatTheyWouldAlone) {
  Load(/*context=*/60);
  std::vector<Picture> pictures;
  std::vector<std::vector<float>> alone;
  for (int i = 0; i < 12; ++i) {
    pictures.push_back(MadeUpPicture(1 + i % 3, 1 + i % 4, i, 1 + i % 2));
    alone.push_back(Vectors({pictures.back()}));
  }
  const auto client = [&](uint64_t tenant) {
    std::mt19937 random(tenant);
    for (int round = 0; round < 40; ++round) {
      const size_t first = random() % pictures.size();
      const size_t second = random() % pictures.size();
      EncodeRequest request = {{pictures[first], pictures[second]}, tenant % 3, random() % 2};
      if (random() % 10 == 0) encoder->ClearCache(tenant % 3);
      if (random() % 4 == 0) {
        request.ended = [looks = static_cast<int>(random() % 9)]() mutable { return --looks < 0; };
        Send(*encoder, std::move(request));
        continue;
      }
      ASSERT_OK_AND_ASSIGN(const auto insets, Send(*encoder, std::move(request)).get());
      std::vector<float> wanted = alone[first];
      wanted.insert(wanted.end(), alone[second].begin(), alone[second].end());
      EXPECT_EQ(VectorsOf(insets), wanted);
    }
  };
  std::vector<std::thread> threads;
  threads.reserve(6);
  for (int tenant = 0; tenant < 6; ++tenant) threads.emplace_back(client, tenant);
  for (std::thread& thread : threads) thread.join();
  EXPECT_TRUE(Eventually([this] { return encoder->Stats().cached_bytes <= 60 * kTokenBytes; }));
  EXPECT_TRUE(Eventually([this] {
    encoder->ClearCache({});
    return encoder->Stats().cached_bytes == 0;
  }));
}

}  // namespace
}  // namespace sardine::vision
