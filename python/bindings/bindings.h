#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

// chaski._core, whose types are in _core.pyi. The package gives it vLLM's shape.
namespace chaski::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void bind_records(nb::module_& module);
void bind_tokenizer(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_pooling(nb::module_& module);

}  // namespace chaski::python
