// From Python's objects to the library's arguments. Each error starts with the argument's name.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string>
#include <vector>

#include "sardine/attention.h"

namespace sardine::kernels::python {

namespace nb = nanobind;

// By NumPy's names, which are PyTorch's too.
const char* TypeName(DType dtype);
DType TypeNamed(const std::string& name, const std::string& type);

// Views of tensors that came through DLPack. It keeps their memory alive, and must be destroyed
// with the GIL held.
//
// A tensor is anything that nanobind takes for an array, or a pair of such an array and the name of
// the type that its elements really have.
class Views {
 public:
  Tensor Read(const std::string& name, nb::handle tensor);
  MutableTensor Write(const std::string& name, nb::handle tensor);

 private:
  template <typename Array>
  Tensor Add(const std::string& name, nb::handle tensor);

  std::vector<nb::ndarray<nb::ro>> arrays_;
};

// `arguments` has the fields of AttentionInputs, Layout and Mask side by side.
AttentionInputs ReadInputs(const nb::dict& arguments, Views& views);

}  // namespace sardine::kernels::python
