// Python gives a pattern's axes as a tuple of (index, extent, compressed, kept).
#include "common/bindings.h"

#include <cstring>

#include "sparse/kernels.h"

namespace opcheck::sparse {
namespace {

Axis axis_on(const py::array& index, Index extent, bool compressed, bool kept) {
  require(extent >= 0, "an axis has a negative size");
  Axis axis{nullptr, holds<std::int64_t>(index), compressed, extent, kept};
  visit_dtype<std::int32_t, std::int64_t>(
      index, [&](auto zero) { axis.index = contiguous_data_of<const decltype(zero)>(index); });
  return axis;
}

bool are_pointers(const py::array& index, Index count) {
  return pointers_ascend(axis_on(index, index.size() - 1, true, false), count);
}

Axis axis_of(const py::tuple& fields, Index count) {
  // A conversion would make an array that does not outlive this function.
  require(py::isinstance<py::array>(fields[0]), "indices must be an array");
  const auto index = fields[0].cast<py::array>();
  const Axis axis =
      axis_on(index, fields[1].cast<Index>(), fields[2].cast<bool>(), fields[3].cast<bool>());
  if (axis.compressed) {
    require(index.size() - 1 == axis.extent && pointers_ascend(axis, count), "broken pointers");
  } else {
    require(index.size() == count, "there must be an index for each entry");
  }
  return axis;
}

Pattern pattern_of(Index count, const py::tuple& axes) {
  require(count >= 0, "the number of entries is negative");
  Pattern pattern{{}, count};
  int compressed = 0;
  for (const py::handle fields : axes) {
    require(py::isinstance<py::tuple>(fields), "an axis must be a tuple");
    pattern.axes.push_back(axis_of(fields.cast<py::tuple>(), count));
    compressed += pattern.axes.back().compressed;
  }
  require(compressed == 0 || (compressed == 1 && axes.size() == 2), "not a compressed matrix");
  return pattern;
}

Index outputs_of(const Pattern& pattern) {
  Index outputs = 1;
  for (const Axis& axis : pattern.axes) {
    if (axis.kept && axis.extent == 0) return 0;
  }
  for (const Axis& axis : pattern.axes) {
    require(!axis.kept || !__builtin_mul_overflow(outputs, axis.extent, &outputs),
            "too many outputs");
  }
  return outputs;
}

template <class T>
T* room_for(const py::array& array, Index count) {
  require(array.size() == count, "an output has the wrong size");
  return contiguous_data_of<T>(array);
}

bool canonical(Index count, const py::tuple& axes) {
  const Pattern pattern = pattern_of(count, axes);
  const ReleasedGil unlocked;
  return OPCHECK_DISPATCH(is_canonical)(pattern);
}

Index label(const py::tuple& axes, bool ascending, const py::array& labels,
            const py::array& firsts) {
  const Pattern pattern = pattern_of(labels.size(), axes);
  for (const Axis& axis : pattern.axes) require(!axis.compressed, "expand the pointers first");
  Index* const labels_data = room_for<Index>(labels, pattern.count);
  Index* const firsts_data = room_for<Index>(firsts, pattern.count);
  const ReleasedGil unlocked;
  return label_positions(pattern, ascending, labels_data, firsts_data);
}

void fold(const std::string& name, const py::array& values, const py::tuple& axes, Index terms,
          const py::array& results, const py::array& stored) {
  const Pattern pattern = pattern_of(values.size(), axes);
  const Index outputs = outputs_of(pattern);
  Index* const stored_data = room_for<Index>(stored, outputs);
  visit_dtype<std::uint8_t, std::int32_t, std::int64_t, float, double>(values, [&](auto zero) {
    using T = decltype(zero);
    const T* const values_data = contiguous_data_of<const T>(values);
    T* const results_data = room_for<T>(results, outputs);
    const ReleasedGil unlocked;
    fold_values(name, pattern, values_data, terms, outputs, results_data, stored_data);
  });
}

// Returns whether any sum is in doubt.
bool sum(const py::array& values, const py::tuple& axes, const py::array& sums,
         const py::array& standings) {
  const Pattern pattern = pattern_of(values.size(), axes);
  const Index outputs = outputs_of(pattern);
  std::uint8_t* const standings_data = room_for<std::uint8_t>(standings, outputs);
  visit_dtype<float, double>(values, [&](auto zero) {
    using T = decltype(zero);
    const T* const values_data = contiguous_data_of<const T>(values);
    T* const sums_data = room_for<T>(sums, outputs);
    const ReleasedGil unlocked;
    OPCHECK_DISPATCH(sum_floats<T>)(pattern, values_data, outputs, sums_data, standings_data);
  });
  return outputs > 0 && std::memchr(standings_data, kInDoubt, outputs) != nullptr;
}

bool nans(const py::array& values, double limit, const py::array& marks) {
  const Index count = values.size();
  bool* const marks_data = room_for<bool>(marks, count);
  bool exceeded = false;
  visit_dtype<float, double>(values, [&](auto zero) {
    using T = decltype(zero);
    const T* const values_data = contiguous_data_of<const T>(values);
    const py::gil_scoped_release unlocked;
    exceeded = mark_nans(values_data, count, static_cast<T>(limit), marks_data);
  });
  return exceeded;
}

}  // namespace

OPCHECK_BINDINGS(sparse, module) {
  module.def("sparse_is_canonical", &canonical);
  module.def("sparse_are_pointers", &are_pointers);
  module.def("sparse_label", &label);
  module.def("sparse_fold", &fold);
  module.def("sparse_sum_floats", &sum);
  module.def("dense_isnan", &nans);
  module.attr("SPARSE_IN_DOUBT") = static_cast<int>(kInDoubt);
}

}  // namespace opcheck::sparse
