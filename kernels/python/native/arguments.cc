#include "kernels/python/native/arguments.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "base/status.h"

namespace sardine::kernels::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct KnownType {
  DType dtype;
  const char* name;
  Code code;
};

constexpr std::array<KnownType, 6> kKnownTypes = {{
    {DType::kF32, "float32", Code::Float},
    {DType::kF16, "float16", Code::Float},
    {DType::kBf16, "bfloat16", Code::Bfloat},
    {DType::kF8E4M3, "float8_e4m3fn", Code::Float8_E4M3FN},
    {DType::kF8E5M2, "float8_e5m2", Code::Float8_E5M2},
    {DType::kBool, "bool", Code::Bool},
}};

[[noreturn]] void WrongType(const std::string& name, std::string_view why) {
  throw nb::type_error(Cat(name, " ", why).c_str());
}

[[noreturn]] void WrongValue(const std::string& name, std::string_view why) {
  throw nb::value_error(Cat(name, " ", why).c_str());
}

DType TypeOf(const std::string& name, nb::dlpack::dtype type) {
  for (const KnownType& known : kKnownTypes) {
    if (type.code == static_cast<uint8_t>(known.code) && type.bits == 8 * SizeOf(known.dtype) &&
        type.lanes == 1) {
      return known.dtype;
    }
  }
  WrongType(name, Cat("has DLPack's type ", int{type.code}, " of ", int{type.bits},
                      " bits, which is not supported"));
}

Device DeviceOf(const std::string& name, int type, int id) {
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return Device::kCpu;
  if (type != nb::device::cuda::value) WrongValue(name, "is neither on the CPU nor on a CUDA GPU");
  if (id == 0) return Device::kCuda;
  WrongValue(name, Cat("is on cuda:", id,
                       ", and only cuda:0 is supported; choose a GPU with CUDA_VISIBLE_DEVICES"));
}

// Takes the arguments one by one. None stands for the default.
class Reader {
 public:
  Reader(const nb::dict& arguments, Views& views) : views_(views) { left_.update(arguments); }

  template <typename T>
  bool Take(const char* name, T& to, const char* wanted) {
    const nb::object value = Pop(name);
    if (value.is_none()) return false;
    if (!nb::try_cast(value, to)) WrongType(name, Cat("must be ", wanted));
    return true;
  }

  bool Take(const char* name, int32_t& to) { return Take(name, to, "an integer of 32 bits"); }
  bool Take(const char* name, float& to) { return Take(name, to, "a number"); }
  bool Take(const char* name, std::string& to) { return Take(name, to, "a string"); }

  // The library takes an empty list for an absent one.
  void Take(const char* name, std::vector<int32_t>& to) {
    if (Take(name, to, "a list of integers of 32 bits") && to.empty()) WrongValue(name, "is empty");
  }

  void Take(const char* name, Tensor& to) {
    if (const nb::object value = Pop(name); !value.is_none()) to = views_.Read(name, value);
  }

  template <typename T>
  void Take(const char* name, std::optional<T>& to) {
    if (T value = {}; Take(name, value)) to = value;
  }

  void RefuseTheRest() const {
    for (const auto [name, value] : left_) WrongType(nb::str(name).c_str(), "is not an argument");
  }

 private:
  nb::object Pop(const char* name) {
    if (!left_.contains(name)) return nb::none();
    nb::object value = left_[name];
    nb::del(left_[name]);
    return value;
  }

  nb::dict left_;
  Views& views_;
};

Causal CausalNamed(const std::string& name) {
  if (name == "top_left") return Causal::kTopLeft;
  if (name == "bottom_right") return Causal::kBottomRight;
  if (name == "dont_care") return Causal::kDontCare;
  if (name == "offsets") return Causal::kOffsets;
  WrongValue("causal", Cat("must be a bool, top_left, bottom_right, dont_care or offsets, not ",
                           Quote(name)));
}

void ReadTiles(Reader& reader, Mask& mask) {
  using List = std::vector<int32_t>;
  std::tuple<int32_t, int32_t, std::array<int32_t, 4>, List, List, List, List> fields;
  if (!reader.Take("tiles", fields, "lists of integers, with indices of rank 4")) return;
  TileLists& lists = mask.tiles.emplace();
  std::tie(lists.tile_queries, lists.tile_keys, lists.shape, lists.kv_num_blocks, lists.kv_indices,
           lists.full_kv_num_blocks, lists.full_kv_indices) = std::move(fields);
}

void ReadRules(Reader& reader, Mask& mask) {
  if (std::string name; reader.Take("causal", name)) mask.causal = CausalNamed(name);
  reader.Take("offsets", mask.offsets);
  reader.Take("left", mask.left);
  reader.Take("right", mask.right);
  reader.Take("window", mask.window);
  reader.Take("chunk", mask.chunk);
  reader.Take("sink_tokens", mask.sink_tokens);
  reader.Take("dense", mask.dense);
  ReadTiles(reader, mask);
  std::vector<std::tuple<int32_t, int32_t, int32_t, bool, int32_t>> axes;
  reader.Take("neighborhood", axes, "a list of Axis");
  for (const auto& [kernel, stride, dilation, causal, extent] : axes) {
    mask.neighborhood.push_back({kernel, stride, dilation, causal, extent});
  }
}

void ReadLayout(Reader& reader, Layout& layout) {
  reader.Take("cu_seqlens_q", layout.cu_seqlens_q);
  reader.Take("cu_seqlens_k", layout.cu_seqlens_k);
  reader.Take("key_starts", layout.key_starts);
  reader.Take("key_lengths", layout.key_lengths);
  reader.Take("page_table", layout.page_table);
  reader.Take("page_size", layout.page_size);
}

}  // namespace

const char* TypeName(DType dtype) {
  return std::ranges::find(kKnownTypes, dtype, &KnownType::dtype)->name;
}

DType TypeNamed(const std::string& name, const std::string& type) {
  for (const KnownType& known : kKnownTypes) {
    if (type == known.name) return known.dtype;
  }
  WrongType(name, Cat("is ", type, ", which is not supported"));
}

template <typename Array>
Tensor Views::Add(const std::string& name, nb::handle tensor) {
  std::optional<DType> named;
  nb::object source = nb::borrow(tensor);
  if (nb::isinstance<nb::tuple>(tensor)) {
    named = TypeNamed(name, nb::cast<std::string>(tensor[1]));
    source = tensor[0];
  }
  Array array;
  if (!nb::try_cast(source, array, /*convert=*/false) || !array.is_valid()) {
    WrongType(name, Array::ReadOnly ? "cannot be read through DLPack"
                                    : "cannot be written through DLPack");
  }
  arrays_.emplace_back(array);
  Tensor view = {.dtype = named ? *named : TypeOf(name, array.dtype()),
                 .shape = {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                 .device = DeviceOf(name, array.device_type(), array.device_id())};
  if (array.size() == 0) return view;
  int64_t extent = 1;
  int64_t elements = 1;
  for (size_t i = array.ndim(); i-- > 0; elements *= view.shape[i]) {
    if (view.shape[i] == 1) continue;
    if (array.stride(i) < 0) WrongValue(name, "has a negative stride");
    extent += (view.shape[i] - 1) * array.stride(i);
    if (array.stride(i) == elements) continue;
    view.strides.assign(array.stride_ptr(), array.stride_ptr() + array.ndim());
  }
  view.data = {static_cast<const std::byte*>(array.data()), extent * array.itemsize()};
  return view;
}

Tensor Views::Read(const std::string& name, nb::handle tensor) {
  return Add<nb::ndarray<nb::ro>>(name, tensor);
}

MutableTensor Views::Write(const std::string& name, nb::handle tensor) {
  if (tensor.is_none()) return {};
  const Tensor view = Add<nb::ndarray<>>(name, tensor);
  const std::span data(const_cast<std::byte*>(view.data.data()), view.data.size());
  return {view.dtype, view.shape, data, view.device, view.strides};
}

AttentionInputs ReadInputs(const nb::dict& arguments, Views& views) {
  Reader reader(arguments, views);
  AttentionInputs in;
  for (const auto& [name, tensor] :
       {std::pair("q", &in.q), std::pair("k", &in.k), std::pair("v", &in.v),
        std::pair("additional_k", &in.additional_k), std::pair("additional_v", &in.additional_v),
        std::pair("bias", &in.bias), std::pair("alibi_slopes", &in.alibi_slopes),
        std::pair("sinks", &in.sinks), std::pair("q_scale", &in.q_scale),
        std::pair("k_scale", &in.k_scale), std::pair("v_scale", &in.v_scale)}) {
    reader.Take(name, *tensor);
  }
  ReadLayout(reader, in.layout);
  ReadRules(reader, in.mask);
  reader.Take("scale", in.scale);
  reader.Take("softcap", in.softcap);
  reader.Take("kernel", in.kernel);
  if (std::tuple<float, uint64_t, uint32_t> fields; reader.Take("dropout", fields, "a Dropout")) {
    std::tie(in.dropout.rate, in.dropout.seed, in.dropout.offset) = fields;
  }
  if (std::string type; reader.Take("output_dtype", type)) {
    in.output_dtype = TypeNamed("output_dtype", type);
  }
  if (uintptr_t stream = 0; reader.Take("stream", stream, "a CUDA stream's handle")) {
    in.stream = reinterpret_cast<void*>(stream);  // NOLINT(performance-no-int-to-ptr)
  }
  reader.RefuseTheRest();
  return in;
}

}  // namespace sardine::kernels::python
