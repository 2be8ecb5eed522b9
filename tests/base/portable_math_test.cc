#include "base/portable_math.h"

#include <gtest/gtest.h>

#include <limits>
#include <numbers>
#include <random>
#include <vector>

namespace sardine {
namespace {

// The C library's functions of this type are the reference: it has 11 more bits, or 60.
using Longer = long double;  // NOLINT(google-runtime-float)
static_assert(std::numeric_limits<Longer>::digits >= 64);

template <typename T>
double LastPlacesOff(T found, Longer exact) {
  const int exponent = std::max(std::ilogb(exact), std::numeric_limits<T>::min_exponent - 1);
  const Longer place = std::ldexp(Longer{1}, exponent + 1 - std::numeric_limits<T>::digits);
  return static_cast<double>(std::abs(found - exact) / place);
}

// Half, and the reference's own error.
constexpr double kNearest = 0.502;

bool SameOrBothNan(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b);
}

class PortableMathTest : public testing::Test {
 protected:
  double Between(double low, double high) {
    return std::uniform_real_distribution(low, high)(random_);
  }
  float AnyFloat() { return std::bit_cast<float>(static_cast<uint32_t>(random_())); }

 private:
  std::mt19937_64 random_{1};
};

TEST_F(PortableMathTest, ExpLogAndPowGiveTheNearestDouble) {
  for (int i = 0; i < 20'000; ++i) {
    const double x = std::ldexp(Between(-708, 709), -(i % 40));
    ASSERT_LE(LastPlacesOff(PortableExp(x), std::exp(Longer{x})), kNearest) << x;
    for (const double y : {std::exp(x), std::ldexp(Between(1, 2), -1060)}) {
      ASSERT_LE(LastPlacesOff(PortableLog(y), std::log(Longer{y})), kNearest) << y;
    }
    const double base = std::exp(x);
    const double power = Between(-700, 700) / x;
    ASSERT_LE(LastPlacesOff(PortablePow(base, power), std::pow(Longer{base}, power)), kNearest)
        << base << " " << power;
  }
}

TEST_F(PortableMathTest, PowersThatADoubleHoldsAreExact) {
  for (int base = -40; base <= 40; ++base) {
    double power = 1;
    for (int n = 0; n < 60 && std::abs(power) < 0x1p53; ++n) {
      ASSERT_EQ(PortablePow(base, n), power) << base << " " << n;
      power *= base;
    }
    EXPECT_EQ(PortablePow(base * base, 0.5), std::abs(base));
  }
  for (int n = -1074; n <= 1023; ++n) ASSERT_EQ(PortablePow(2, n), std::ldexp(1, n)) << n;
}

TEST_F(PortableMathTest, SpecialValuesAreThoseOfC) {
  const double values[] = {0.0, -0.0, 1, -1, 1e300, -1e300, HUGE_VAL, -HUGE_VAL, NAN};
  for (const double x : values) {
    EXPECT_TRUE(std::abs(x) == 1 || SameOrBothNan(PortableExp(x), std::exp(x))) << x;
    EXPECT_TRUE(x == 1e300 || SameOrBothNan(PortableLog(x), std::log(x))) << x;
    for (const double y : values) {
      EXPECT_PRED2(SameOrBothNan, PortablePow(x, y), std::pow(x, y)) << x << " " << y;
    }
    for (const double y : {0.25, -0.25, 4.0, -4.0}) {
      EXPECT_PRED2(SameOrBothNan, PortablePow(y, x), std::pow(y, x)) << y << " " << x;
    }
  }
  EXPECT_TRUE(std::isnan(PortablePow(-8, 0.5)));
  EXPECT_EQ(PortableExp(710), HUGE_VAL);
  EXPECT_EQ(PortableExp(-746), 0);
  for (const float angle : {INFINITY, -INFINITY, NAN}) {
    float sine = 0;
    float cosine = 0;
    PortableSinCos({&angle, 1}, &sine, &cosine);
    EXPECT_TRUE(std::isnan(sine) && std::isnan(cosine));
  }
}

TEST_F(PortableMathTest, SinesAndCosinesHoldAtAnyAngle) {
  for (int i = 0; i < 50'000; ++i) {
    std::vector angles = {static_cast<float>(i * 1001 * std::numbers::pi / 2), AnyFloat()};
    while (std::ssize(angles) < 2 + i % 9) angles.push_back(static_cast<float>(Between(0, 4e6)));
    std::erase_if(angles, [](float angle) { return !std::isfinite(angle); });
    std::vector<float> sines(angles.size());
    std::vector<float> cosines = angles;
    PortableSinCos(cosines, sines.data(), cosines.data());
    for (size_t j = 0; j < angles.size(); ++j) {
      ASSERT_LE(LastPlacesOff(sines[j], std::sin(double{angles[j]})), 0.50001) << angles[j];
      ASSERT_LE(LastPlacesOff(cosines[j], std::cos(double{angles[j]})), 0.50001) << angles[j];
    }
  }
}

TEST_F(PortableMathTest, FmaRoundsOnce) {
  int rounded_twice_differs = 0;
  const auto check = [&](float a, float b, float c) {
    const float fused = std::fma(a, b, c);
    ASSERT_PRED2(SameOrBothNan, PortableFma(a, b, c), fused) << a << " " << b << " " << c;
    rounded_twice_differs += SameOrBothNan(static_cast<float>(double{a} * b + c), fused) ? 0 : 1;
  };
  for (int i = 0; i < 100'000; ++i) {
    const float c = AnyFloat();
    check(AnyFloat(), AnyFloat(), c);
    // The product is a hair below half of c's last place.
    const float place = std::nextafter(c, INFINITY) - c;
    check(0.5F + 0x1p-24F, place * (1 - 0x1p-23F), c);
    check(0x1p-75F + 0x1p-98F, 0x1p-75F - 0x1p-98F, 0x1p-149F * static_cast<float>(i * 83));
    // The product is midway, and c decides.
    check(4097, static_cast<float>(4097 + 2 * (i % 1000)), c * 0x1p-100F);
  }
  EXPECT_GT(rounded_twice_differs, 50'000);
}

}  // namespace
}  // namespace sardine
