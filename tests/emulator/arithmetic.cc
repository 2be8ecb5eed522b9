// The instructions that compute each lane's result from that lane's operands. Each is given as a
// function of one lane, whose types say how the registers are read and written. It is called for
// idle lanes too, so it must be defined for any bits.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "tests/emulator/halves.h"
#include "tests/emulator/warp.h"

namespace sardine::emulator {
namespace {

template <typename Function, typename Out, typename... In>
Opcode Lanewise(Out (Function::* /*call*/)(In...) const) {
  const auto execute = [](const Instruction& instruction, Warp& warp, LaneMask lanes) {
    Lanes<Out> results;
    const auto compute = [&](const Lanes<In>&... sources) {
      for (int lane = 0; lane < kLanes; ++lane) results[lane] = Function()(sources[lane]...);
    };
    [&]<size_t... I>(std::index_sequence<I...> /*indices*/) {
      compute(warp.Get<In>(instruction.operands[1 + I])...);
    }(std::index_sequence_for<In...>());
    warp.Set(instruction.operands[0], results, lanes);
  };
  return {execute, 1 + sizeof...(In)};
}

// Defines each of the names, followed by each of the types.
class Definer {
 public:
  Definer(Opcodes& opcodes, std::vector<std::string> types)
      : opcodes_(opcodes), types_(std::move(types)) {}

  template <typename Function>
  void operator()(const std::string& name, Function /*function*/) const {
    Define(name, Lanewise(&Function::operator()));
  }

 private:
  void Define(const std::string& name, const Opcode& opcode) const {
    for (const std::string& type : types_) opcodes_[name + type] = opcode;
  }

  Opcodes& opcodes_;
  std::vector<std::string> types_;
};

template <typename T>
constexpr uint32_t kBits = 8 * sizeof(T);

template <typename T>
std::string TypeName() {
  return (std::is_floating_point_v<T> ? ".f"
          : std::is_signed_v<T>       ? ".s"
                                      : ".u") +
         std::to_string(kBits<T>);
}

// What signed and unsigned integers do alike. T is unsigned, so it wraps as a GPU does.
template <typename T>
void DefineBits(Opcodes& opcodes) {
  using Wide = std::common_type_t<T, uint32_t>;
  const std::string bits = std::to_string(kBits<T>);
  const Definer define(opcodes, {".b" + bits, ".u" + bits, ".s" + bits});
  const Definer define_any(opcodes, {".b" + bits, ".u" + bits, ".s" + bits, ".f" + bits});
  define_any("mov", [](T a) { return a; });
  define_any("selp", [](T a, T b, uint32_t first) { return (first & 1) != 0 ? a : b; });
  define("add", [](T a, T b) -> T { return a + b; });
  define("sub", [](T a, T b) -> T { return a - b; });
  define("neg", [](T a) -> T { return -a; });
  define("mul.lo", [](T a, T b) -> T { return Wide{a} * b; });
  define("mad.lo", [](T a, T b, T c) -> T { return Wide{a} * b + c; });
  define("and", [](T a, T b) -> T { return a & b; });
  define("or", [](T a, T b) -> T { return a | b; });
  define("xor", [](T a, T b) -> T { return a ^ b; });
  define("not", [](T a) -> T { return ~a; });
  define("clz", [](T a) -> uint32_t { return std::countl_zero(a); });
  define("shl", [](T a, uint32_t by) -> T { return by < kBits<T> ? Wide{a} << by : 0; });
  define("setp.eq", [](T a, T b) -> uint32_t { return a == b; });
  define("setp.ne", [](T a, T b) -> uint32_t { return a != b; });
  define("bfi", [](T field, T into, uint32_t start, uint32_t length) -> T {
    start &= 0xFF;
    length &= 0xFF;
    if (start >= kBits<T>) return into;
    const Wide ones = length < kBits<T> ? (Wide{1} << length) - 1 : ~Wide{0};
    return (into & ~(ones << start)) | (field & ones) << start;
  });
}

template <typename T>
void DefineOrder(const Definer& define) {
  define("setp.lt", [](T a, T b) -> uint32_t { return a < b; });
  define("setp.le", [](T a, T b) -> uint32_t { return a <= b; });
  define("setp.gt", [](T a, T b) -> uint32_t { return a > b; });
  define("setp.ge", [](T a, T b) -> uint32_t { return a >= b; });
}

// A GPU gives some value, and no fault, where a division has no result.
template <typename T>
bool Divides(T a, T b) {
  return b != 0 && !(std::is_signed_v<T> && a == std::numeric_limits<T>::min() && b == T(-1));
}

// `Twice` has twice the bits of T.
template <typename T, typename Twice>
void DefineInteger(Opcodes& opcodes) {
  const Definer define(opcodes, {TypeName<T>()});
  DefineOrder<T>(define);
  define("min", [](T a, T b) { return a < b ? a : b; });
  define("max", [](T a, T b) { return a > b ? a : b; });
  define("div", [](T a, T b) -> T { return Divides(a, b) ? a / b : -1; });
  define("rem", [](T a, T b) -> T { return Divides(a, b) ? a % b : -1; });
  define("shr",
         [](T a, uint32_t by) -> T { return by < kBits<T> ? a >> by : a >> (kBits<T> - 1) >> 1; });
  define("mul.hi", [](T a, T b) -> T { return Twice{a} * b >> kBits<T>; });
  if constexpr (sizeof(T) < 8) {
    using Sum = std::make_unsigned_t<Twice>;
    define("mul.wide", [](T a, T b) -> Twice { return Twice{a} * b; });
    define("mad.wide", [](T a, T b, Sum c) -> Sum { return static_cast<Sum>(Twice{a} * b) + c; });
  }
}

// A GPU has one NaN for the results of f32 arithmetic, whatever the operands were.
template <typename T>
T Result(T x) {
  if constexpr (sizeof(T) == 4) return std::isnan(x) ? std::bit_cast<float>(0x7FFFFFFF) : x;
  return x;
}

template <typename T>
void DefineFloat(Opcodes& opcodes) {
  const Definer define(opcodes, {TypeName<T>()});
  DefineOrder<T>(define);
  define("add.rn", [](T a, T b) { return Result(a + b); });
  define("sub.rn", [](T a, T b) { return Result(a - b); });
  define("mul.rn", [](T a, T b) { return Result(a * b); });
  define("div.rn", [](T a, T b) { return Result(a / b); });
  define("rcp.rn", [](T a) { return Result(1 / a); });
  define("sqrt.rn", [](T a) { return Result(std::sqrt(a)); });
  define("fma.rn", [](T a, T b, T c) { return Result(std::fma(a, b, c)); });
  define("neg", [](T a) { return -a; });
  define("abs", [](T a) { return std::abs(a); });
  define("copysign", [](T sign, T size) { return std::copysign(size, sign); });
  // A NaN loses to a number, and -0 is below +0.
  define("min", [](T a, T b) {
    return Result(a < b || std::isnan(b) || (a == b && std::signbit(a)) ? a : b);
  });
  define("max", [](T a, T b) {
    return Result(a > b || std::isnan(b) || (a == b && std::signbit(b)) ? a : b);
  });
  define("setp.eq", [](T a, T b) -> uint32_t { return a == b; });
  define("setp.ne", [](T a, T b) -> uint32_t { return a < b || a > b; });
  // With a "u", a comparison also holds if either is NaN.
  define("setp.equ", [](T a, T b) -> uint32_t { return !(a < b || a > b); });
  define("setp.neu", [](T a, T b) -> uint32_t { return a != b; });
  define("setp.ltu", [](T a, T b) -> uint32_t { return !(a >= b); });
  define("setp.leu", [](T a, T b) -> uint32_t { return !(a > b); });
  define("setp.gtu", [](T a, T b) -> uint32_t { return !(a <= b); });
  define("setp.geu", [](T a, T b) -> uint32_t { return !(a < b); });
  define("setp.num", [](T a, T b) -> uint32_t { return !std::isunordered(a, b); });
  define("setp.nan", [](T a, T b) -> uint32_t { return std::isunordered(a, b); });
  define("cvt.rni" + TypeName<T>(), [](T a) { return std::nearbyint(a); });
  define("cvt.rpi" + TypeName<T>(), [](T a) { return std::ceil(a); });
}

float Flushed(float x) {
  return std::abs(x) < std::numeric_limits<float>::min() ? std::copysign(0.0F, x) : x;
}

// The product is exact in a double, and `lost` is what the sum's rounding drops.
float FmaRoundedDown(float a, float b, float c) {
  const double product = double{a} * b;
  const double sum = product + c;
  const double lost = (product - (sum - (sum - product))) + (c - (sum - product));
  const auto nearest = static_cast<float>(sum);
  const bool above = nearest > sum || (nearest == sum && lost < 0);
  return above ? std::nextafter(nearest, -INFINITY) : nearest;
}

// Where the ISA gives only a bound on the error, these are as exact as the host.
void DefineApproximations(Opcodes& opcodes) {
  const Definer define(opcodes, {".f32"});
  define("ex2.approx", [](float a) { return Result(std::exp2(a)); });
  define("ex2.approx.ftz", [](float a) { return Result(Flushed(std::exp2(a))); });
  define("rcp.approx.ftz", [](float a) { return Result(Flushed(1 / Flushed(a))); });
  define("div.approx", [](float a, float b) { return Result(a * Flushed(1 / b)); });
  define("fma.rm", [](float a, float b, float c) { return Result(FmaRoundedDown(a, b, c)); });
  define("add.rp",
         [](float a, float b) { return Result(a + b == 0 ? a + b : -FmaRoundedDown(a, -1, -b)); });
  define("cvt.sat.f32", [](float a) { return a > 0 ? std::min(a, 1.0F) : 0.0F; });
}

template <DType Type>
void DefinePairs(Opcodes& opcodes) {
  const std::string type = "." + std::string(kernels::NameOf(Type)) + "x2";
  static constexpr auto kHalf = HalfOf<Type>;
  const Definer define(opcodes, {type});
  define("add.rn", [](uint32_t a, uint32_t b) {
    return PairOf<Type>(kHalf(a, 0) + kHalf(b, 0), kHalf(a, 1) + kHalf(b, 1));
  });
  define("mul.rn", [](uint32_t a, uint32_t b) {
    return PairOf<Type>(kHalf(a, 0) * kHalf(b, 0), kHalf(a, 1) * kHalf(b, 1));
  });
  define("fma.rn", [](uint32_t a, uint32_t b, uint32_t c) {
    return PairOf<Type>(std::fma(kHalf(a, 0), kHalf(b, 0), kHalf(c, 0)),
                        std::fma(kHalf(a, 1), kHalf(b, 1), kHalf(c, 1)));
  });
  Definer(opcodes, {".f32"})("cvt.rn" + type,
                             [](float high, float low) { return PairOf<Type>(low, high); });
  Definer(opcodes, {"." + std::string(kernels::NameOf(Type))})(
      "cvt.f32", [](uint32_t a) { return kHalf(a, 0); });
}

// A float that is out of range gives the nearest integer, and NaN gives 0.
template <typename Integer, typename Float>
Integer Saturated(Float x) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(x)) return 0;
  if (x <= static_cast<Float>(Limits::min())) return Limits::min();
  return x >= static_cast<Float>(Limits::max()) ? Limits::max() : static_cast<Integer>(x);
}

template <typename To, typename From>
void DefineConversion(Opcodes& opcodes) {
  const Definer define(opcodes, {TypeName<To>() + TypeName<From>()});
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    define("cvt.rzi", [](From a) { return Saturated<To>(a); });
    define("cvt.rni", [](From a) { return Saturated<To>(std::nearbyint(a)); });
  } else {
    const bool exact =
        std::is_integral_v<To> || (std::is_floating_point_v<From> && sizeof(To) > sizeof(From));
    define(exact ? "cvt" : "cvt.rn", [](From a) { return static_cast<To>(a); });
  }
}

template <typename To, typename... From>
void DefineConversions(Opcodes& opcodes) {
  (DefineConversion<To, From>(opcodes), ...);
}

// Each of the selector's four low digits picks one of the eight bytes, or with 8 added its sign.
uint32_t Permuted(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const uint32_t byte = bytes >> 8 * (selector & 7) & 0xFF;
    picked |= ((selector & 8) == 0 ? byte : (byte >> 7) * 0xFF) << 8 * i;
  }
  return picked;
}

template <typename Whole, typename Half>
void DefineHalves(Opcodes& opcodes) {
  const std::string name = "mov.b" + std::to_string(kBits<Whole>);
  Definer(opcodes, {" from halves"})(
      name, [](Half low, Half high) -> Whole { return Whole{high} << kBits<Half> | low; });
  const auto split = [](const Instruction& instruction, Warp& warp, LaneMask lanes) {
    Lanes<Whole> values = warp.Get<Whole>(instruction.operands[2]);
    warp.Set(instruction.operands[0], values, lanes);
    for (Whole& value : values) value >>= kBits<Half>;
    warp.Set(instruction.operands[1], values, lanes);
  };
  opcodes[name + " to halves"] = {split, 3};
}

}  // namespace

void AddArithmetic(Opcodes& opcodes) {
  DefineBits<uint16_t>(opcodes);
  DefineBits<uint32_t>(opcodes);
  DefineBits<uint64_t>(opcodes);
  // A predicate is the lowest bit of its row.
  for (const std::string name : {"mov", "and", "or", "xor", "not"}) {
    opcodes[name + ".pred"] = opcodes[name + ".b32"];
  }
  DefineInteger<int16_t, int32_t>(opcodes);
  DefineInteger<uint16_t, uint32_t>(opcodes);
  DefineInteger<int32_t, int64_t>(opcodes);
  DefineInteger<uint32_t, uint64_t>(opcodes);
  DefineInteger<int64_t, __int128_t>(opcodes);
  DefineInteger<uint64_t, __uint128_t>(opcodes);
  DefineFloat<float>(opcodes);
  DefineFloat<double>(opcodes);
  DefineApproximations(opcodes);
  DefinePairs<DType::kF16>(opcodes);
  DefinePairs<DType::kBf16>(opcodes);
  DefineHalves<uint32_t, uint16_t>(opcodes);
  DefineHalves<uint64_t, uint32_t>(opcodes);

  // Its register is wider, and gets the sign.
  Definer(opcodes, {".s8.s32"})("cvt", [](int32_t a) { return a << 24 >> 24; });
  DefineConversions<int16_t, int8_t>(opcodes);
  DefineConversions<uint16_t, uint32_t, uint64_t>(opcodes);
  DefineConversions<int32_t, int8_t, int16_t, float>(opcodes);
  DefineConversions<uint32_t, uint8_t, uint16_t, uint64_t, float>(opcodes);
  DefineConversions<int64_t, int16_t, int32_t>(opcodes);
  DefineConversions<uint64_t, uint16_t, uint32_t, float, double>(opcodes);
  DefineConversions<float, int16_t, uint16_t, int32_t, uint32_t, uint64_t, double>(opcodes);
  DefineConversions<double, int32_t, uint32_t, int64_t, uint64_t, float>(opcodes);

  const Definer define(opcodes, {""});
  define("bfe.u32", [](uint32_t a, uint32_t start, uint32_t length) -> uint32_t {
    const uint64_t ones = (uint64_t{1} << std::min(length & 0xFF, 32U)) - 1;
    return uint64_t{a} >> std::min(start & 0xFF, 32U) & ones;
  });
  define("abs.s32", [](uint32_t a) { return a >> 31 == 0 ? a : -a; });
  define("popc.b32", [](uint32_t a) -> uint32_t { return std::popcount(a); });
  define("cvt.rn.satfinite.e4m3x2.f32",
         [](float high, float low) { return NearestE4m3(high) << 8 | NearestE4m3(low); });
  opcodes["cvt.rn.satfinite.e4m3x2.f32"].architecture = 89;
  define("prmt.b32", [](uint32_t a, uint32_t b, uint32_t c) { return Permuted(a, b, c); });
  define("shf.l.wrap.b32", [](uint32_t low, uint32_t high, uint32_t by) -> uint32_t {
    return (uint64_t{high} << 32 | low) << by % 32 >> 32;
  });
  define("dp2a.lo.u32.u32", [](uint32_t halves, uint32_t bytes, uint32_t sum) {
    return sum + (halves & 0xFFFF) * (bytes & 0xFF) + (halves >> 16) * (bytes >> 8 & 0xFF);
  });
}

}  // namespace sardine::emulator
