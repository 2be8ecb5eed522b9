#include "base/portable_math.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <numbers>

namespace sardine {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();
// Adding this rounds to the nearest integer, and leaves it in the low bits.
constexpr double kIntegerRounder = 0x1.8p52;

// The sum of two doubles, of which the first is that sum rounded (Dekker, 1971).
struct DoubleDouble {
  double high = 0;
  double low = 0;
};

constexpr DoubleDouble kLn2 = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};

constexpr DoubleDouble ExactSum(double a, double b) {
  const double sum = a + b;
  const double of_b = sum - a;
  return {sum, (a - (sum - of_b)) + (b - of_b)};
}

// Two halves of 26 bits, whose products are exact.
constexpr DoubleDouble Halves(double x) {
  const double scaled = x * (0x1p27 + 1);
  const double high = scaled - (scaled - x);
  return {high, x - high};
}

constexpr DoubleDouble operator+(DoubleDouble a, DoubleDouble b) {
  const DoubleDouble sum = ExactSum(a.high, b.high);
  return ExactSum(sum.high, sum.low + (a.low + b.low));
}

constexpr DoubleDouble operator*(DoubleDouble a, DoubleDouble b) {
  const double product = a.high * b.high;
  const DoubleDouble x = Halves(a.high);
  const DoubleDouble y = Halves(b.high);
  const double lost = x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low;
  return ExactSum(product, lost + (a.high * b.low + a.low * b.high));
}

constexpr DoubleDouble operator/(DoubleDouble a, DoubleDouble b) {
  const double quotient = a.high / b.high;
  return ExactSum(quotient, (a + b * DoubleDouble{-quotient}).high / b.high);
}

// 1 / n!
constexpr auto kTaylor = [] {
  std::array<DoubleDouble, 23> terms = {{{1}}};
  for (size_t n = 1; n < terms.size(); ++n) {
    terms[n] = terms[n - 1] / DoubleDouble{static_cast<double>(n)};
  }
  return terms;
}();

// 2 / (2n + 1)
constexpr auto kOddTerms = [] {
  std::array<DoubleDouble, 20> terms;
  for (size_t n = 0; n < terms.size(); ++n) terms[n] = DoubleDouble{2} / DoubleDouble{2.0 * n + 1};
  return terms;
}();

template <size_t N>
DoubleDouble Polynomial(const std::array<DoubleDouble, N>& terms, DoubleDouble x) {
  DoubleDouble sum;
  for (size_t n = N; n-- > 0;) sum = sum * x + terms[n];
  return sum;
}

// Past this, e^x is 0 or infinite.
constexpr double kLargestExponent = 750;

// e^x = 2^k e^r, with |r| <= ln(2) / 2.
double ExpWithinRange(DoubleDouble x) {
  const double k = x.high * std::numbers::log2e + kIntegerRounder - kIntegerRounder;
  return std::ldexp(Polynomial(kTaylor, x + kLn2 * DoubleDouble{-k}).high, static_cast<int>(k));
}

// ln(2^k m) = k ln(2) + 2 artanh((m - 1) / (m + 1)), with m within a factor of sqrt(2) of 1.
DoubleDouble LogOfPositive(double x) {
  int k = 0;
  double m = std::frexp(x, &k);
  if (m < std::numbers::sqrt2 / 2) {
    m *= 2;
    --k;
  }
  const DoubleDouble s = DoubleDouble{m - 1} / ExactSum(m, 1);
  return kLn2 * DoubleDouble{static_cast<double>(k)} + s * Polynomial(kOddTerms, s * s);
}

// For x >= 0, and y other than 0 and NaN.
double PowOfMagnitude(double x, double y) {
  if (x == 1) return 1;
  const double limit = (x > 1) == (y > 0) ? kInfinite : 0;
  if (x == 0 || x == kInfinite) return limit;
  const DoubleDouble log = LogOfPositive(x);
  return std::abs(log.high * y) > kLargestExponent ? limit : ExpWithinRange(log * DoubleDouble{y});
}

// 2 / pi in pieces of 29 bits, each of whose products with a float is exact.
constexpr std::array kTwoOverPi = {0x1.45f306dp-1,  0x1.9391054p-30,  0x1.4fe13abp-59,
                                   0x1.d1f534dp-88, 0x1.b81b6c5p-117, 0x1.5993c4p-148,
                                   0x1.c820ff2p-175};

// Whether an angle needs more than the first four pieces.
bool IsHuge(float radians) { return std::abs(radians) >= 0x1p40F; }

// Any angle in quarter turns, less some whole turns.
DoubleDouble QuarterTurns(double radians) {
  DoubleDouble sum;
  for (const double piece : kTwoOverPi) sum = sum + DoubleDouble{std::fmod(radians * piece, 4)};
  return sum;
}

// A step has thousands of angles, so they go through the compiler's own vectors.
constexpr size_t kAnglesAtOnce = 4;
using Angles = float __attribute__((vector_size(4 * kAnglesAtOnce)));
using WideAngles = double __attribute__((vector_size(8 * kAnglesAtOnce)));
using AngleBits = uint64_t __attribute__((vector_size(8 * kAnglesAtOnce)));

template <bool Huge>
void SinCosOf(const float* radians, float* sines, float* cosines) {
  Angles angles;
  std::memcpy(&angles, radians, sizeof(angles));
  // In quarter turns, each angle is the sum of these.
  const auto x = __builtin_convertvector(angles, WideAngles);
  WideAngles high = x * kTwoOverPi[0];
  WideAngles middle = x * kTwoOverPi[1];
  WideAngles low = x * (kTwoOverPi[2] + kTwoOverPi[3]);
  for (size_t i = 0; Huge && i < kAnglesAtOnce; ++i) {
    if (!IsHuge(angles[i])) continue;
    const DoubleDouble turns = QuarterTurns(angles[i]);
    high[i] = turns.high;
    middle[i] = turns.low;
    low[i] = 0;
  }
  const WideAngles rounded = high + middle + kIntegerRounder;
  const WideAngles r = (high - (rounded - kIntegerRounder) + middle + low) * (std::numbers::pi / 2);

  // The series in r^4, with two terms at a time, is a shorter chain than that in r^2.
  const WideAngles r2 = r * r;
  const WideAngles r4 = r2 * r2;
  WideAngles sine = WideAngles{} + kTaylor[13].high;
  WideAngles cosine = kTaylor[12].high - r2 * kTaylor[14].high;
#pragma GCC unroll 3
  for (int n = 8; n >= 0; n -= 4) {
    sine = sine * r4 + (kTaylor[n + 1].high - r2 * kTaylor[n + 3].high);
    cosine = cosine * r4 + (kTaylor[n].high - r2 * kTaylor[n + 2].high);
  }

  // An odd quadrant swaps the two, and each is negative in two quadrants.
  const auto quadrant = reinterpret_cast<AngleBits>(rounded);
  const auto s = reinterpret_cast<AngleBits>(sine * r);
  const auto c = reinterpret_cast<AngleBits>(cosine);
  const AngleBits swap = (s ^ c) & -(quadrant & 1);
  sine = reinterpret_cast<WideAngles>(s ^ swap ^ quadrant >> 1 << 63);
  cosine = reinterpret_cast<WideAngles>(c ^ swap ^ (quadrant + 1) >> 1 << 63);
  const std::array results = {__builtin_convertvector(sine, Angles),
                              __builtin_convertvector(cosine, Angles)};
  std::memcpy(sines, &results[0], sizeof(Angles));
  std::memcpy(cosines, &results[1], sizeof(Angles));
}

}  // namespace

double PortableExp(double x) {
  if (std::isnan(x)) return kNotANumber;
  if (std::abs(x) > kLargestExponent) return x > 0 ? kInfinite : 0;
  return ExpWithinRange({x});
}

double PortableLog(double x) {
  if (std::isnan(x) || x < 0) return kNotANumber;
  if (x == 0) return -kInfinite;
  return x == kInfinite ? x : LogOfPositive(x).high;
}

double PortablePow(double x, double y) {
  if (y == 0 || x == 1) return 1;
  if (std::isnan(x) || std::isnan(y)) return kNotANumber;
  if (x < 0 && std::isfinite(x) && y != std::floor(y)) return kNotANumber;
  const double magnitude = PowOfMagnitude(std::abs(x), y);
  return std::signbit(x) && std::abs(std::fmod(y, 2)) == 1 ? -magnitude : magnitude;
}

void PortableSinCos(std::span<const float> radians, float* sines, float* cosines) {
  const auto some = std::ranges::any_of(radians, [](float x) { return IsHuge(x); })
                        ? SinCosOf<true>
                        : SinCosOf<false>;
  size_t i = 0;
  for (; i + kAnglesAtOnce <= radians.size(); i += kAnglesAtOnce) {
    some(&radians[i], sines + i, cosines + i);
  }
  if (i == radians.size()) return;
  std::array<std::array<float, kAnglesAtOnce>, 2> tail = {};
  std::ranges::copy(radians.subspan(i), tail[0].begin());
  some(tail[0].data(), tail[0].data(), tail[1].data());
  std::copy_n(tail[0].begin(), radians.size() - i, sines + i);
  std::copy_n(tail[1].begin(), radians.size() - i, cosines + i);
}

}  // namespace sardine
