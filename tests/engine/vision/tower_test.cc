// What every backend must do with a tower.
#include <algorithm>
#include <cmath>
#include <mutex>

#include "kernels/reference/reference_backend.h"
#include "tests/engine/vision/made_up_tower.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/status_matchers.h"

namespace sardine::vision {
namespace {

class TowerTest : public kernels::BackendTest {
 protected:
  std::unique_ptr<Encoder> Load(const MadeUpFamily& family, kernels::Backend& backend,
                                EncoderOptions options) {
    options.hidden = kMadeUpHidden;
    options.context = 1000;
    options.take_turn = [this](const auto& work) {
      const std::lock_guard lock(device);
      work();
    };
    const DType operands = backend.OperandType();
    return Encoder::Load(Json::Parse(family.config, "config").value(), processor,
                         *MadeUpTensors(operands == DType::kF32 ? DType::kBf16 : operands), backend,
                         backend, options)
        .value();
  }

  static std::vector<float> Alone(Encoder& encoder, const Picture& picture) {
    return VectorsOf(Send(encoder, {{picture}}).get().value());
  }

  MadeUpProcessor processor{300};
  std::mutex device;
};

TEST_P(TowerTest, AgreesWithTheReference) {
  const auto backend = Make();
  const auto reference = kernels::reference::MakeReferenceBackend();
  const Picture picture = MadeUpPicture(4, 5, 1);
  const bool wide = backend->OperandType() == DType::kF32;
  for (const MadeUpFamily& family : MadeUpFamilies()) {
    const std::vector<float> want = Alone(*Load(family, *reference, {}), picture);
    const std::vector<float> got = Alone(
        *Load(family, *backend, {.kv_dtype = wide ? DType::kF32 : DType::kScaled16}), picture);
    const float largest = std::abs(std::ranges::max(want, {}, [](float x) { return x * x; }));
    EXPECT_TRUE(kernels::AllNear(got, want, largest * (wide ? 1e-5F : 0.03F))) << family.name;
  }
}

// With no time for a part, each is a step of 32 rows. With much, the views go as one chunk.
TEST_P(TowerTest, NeitherPackingNorPartsChangeABit) {
  const std::vector<Picture> pictures = {MadeUpPicture(1, 1, 1), MadeUpPicture(3, 3, 2, 2),
                                         MadeUpPicture(1, 7, 3), MadeUpPicture(4, 5, 4)};
  const auto backend = Make(3);
  const auto one_thread = Make(1);
  const EncoderOptions usual = {.quantization = backend->OperandType() == DType::kF32
                                                    ? kernels::Quantization::kInt16
                                                    : kernels::Quantization::kNone,
                                .kv_dtype = DType::kScaled16};
  for (const MadeUpFamily& family : MadeUpFamilies()) {
    std::vector<float> alone;
    for (const auto encoder = Load(family, *one_thread, usual); const Picture& picture : pictures) {
      std::ranges::copy(Alone(*encoder, picture), std::back_inserter(alone));
    }
    std::vector<int64_t> parts;
    for (const double seconds : {0.0, 1e6}) {
      EncoderOptions options = usual;
      options.part_seconds = seconds;
      const auto encoder = Load(family, *backend, options);
      // They are decoded while the tower waits with the first, and so are packed together.
      std::unique_lock lock(device);
      const int cuts = processor.cuts();
      std::future<Insets> reply = Send(*encoder, {pictures});
      EXPECT_TRUE(Eventually([&] { return processor.cuts() == cuts + std::ssize(pictures); }));
      lock.unlock();
      EXPECT_TRUE(kernels::SameBits(VectorsOf(reply.get().value()), alone)) << family.name;
      parts.push_back(encoder->Stats().parts);
    }
    EXPECT_GT(parts[0], 2 * parts[1]);
  }
}

INSTANTIATE_TEST_SUITE_P(All, TowerTest, testing::ValuesIn(kernels::AllBackends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sardine::vision
