// Folds runs of neighbouring values: what is left of a sparse reduction once its entries are
// sorted.
//
// A team takes a segment. Each thread folds every size-th value, and a fixed tree joins the
// threads. No atomic operation takes part, so every run gives the same bits.
#include "cuda/halves.cuh"
#include "cuda/teams.cuh"
#include "sparse/arithmetic.h"

namespace opcheck::cuda {
namespace {

// Rounds to the dtype at each step, as making the array dense does.
template <class T>
struct Adding {
  using State = Working<T>;
  static OPCHECK_DEVICE State start() { return 0; }
  static OPCHECK_DEVICE State of(T x) { return widened(x); }
  static OPCHECK_DEVICE State join(State a, State b) {
    return widened(narrowed<T>(sparse::Add<State>{}(a, b)));
  }
  static OPCHECK_DEVICE T finish(State state) { return narrowed<T>(state); }
};

template <class T, bool kLargest>
struct Comparing : Adding<T> {
  using State = Working<T>;
  using Extreme = sparse::Extreme<State, kLargest>;
  static OPCHECK_DEVICE State start() { return Extreme{}.identity(); }
  static OPCHECK_DEVICE State join(State a, State b) { return a != a ? a : Extreme{}(a, b); }
};

// A partial sum of doubles may overflow although the whole does not, so a scaled sum runs beside.
template <class T>
struct Summing {
  static constexpr double kHeadroom = 0x1p64;
  struct State {
    sparse::Compensated<double> plain, scaled;
  };
  static OPCHECK_DEVICE State start() { return {}; }
  static OPCHECK_DEVICE State of(T x) {
    const double wide = widened(x);
    return {{wide, 0}, {wide / kHeadroom, 0}};
  }
  static OPCHECK_DEVICE State join(State a, State b) {
    a.plain.add(b.plain);
    if constexpr (std::is_same_v<T, double>) a.scaled.add(b.scaled);
    return a;
  }
  static OPCHECK_DEVICE T finish(State state) {
    double total = state.plain.total();
    if (std::is_same_v<T, double> && total - total != 0) total = state.scaled.total() * kHeadroom;
    return narrowed<T>(static_cast<Working<T>>(total));
  }
};

template <class T, class Fold>
struct Segments {
  using State = typename Fold::State;
  View<const T> values;
  View<const Index> starts;
  View<T> out;

  OPCHECK_DEVICE void operator()(Team team, Index segment, State* states) const {
    State state = Fold::start();
    for (Index i = starts(segment) + team.rank; i < starts(segment + 1); i += team.size) {
      state = Fold::join(state, Fold::of(values(i)));
    }
    for (int half = team.size / 2; half > 0; half /= 2) {
      states[team.rank] = state;
      team.sync();
      if (team.rank < half) state = Fold::join(state, states[team.rank + half]);
      team.sync();
    }
    if (team.rank == 0) out(segment) = Fold::finish(state);
  }
};

template <class T, class Fold>
void fold(const Queue& queue, int team, const Tensor& values, const Tensor& starts,
          const Tensor& out) {
  const auto words = [](int size) { return Index{size}; };
  launch_teams<typename Fold::State>(queue, out.shape[0], team, words,
                                     Segments<T, Fold>{values, starts, out});
}

}  // namespace

void fold_segments(const Queue& queue, const std::string& kind, const Tensor& values,
                   const Tensor& starts, const Tensor& out) {
  const int team = team_for(values.shape[0] / std::max<Index>(out.shape[0], 1));
  const auto visitor = [&](auto tag) {
    using T = typename decltype(tag)::type;
    if (kind == "max") return fold<T, Comparing<T, true>>(queue, team, values, starts, out);
    if (kind == "min") return fold<T, Comparing<T, false>>(queue, team, values, starts, out);
    if (kind == "add") return fold<T, Adding<T>>(queue, 1, values, starts, out);
    if (kind != "sum") throw std::invalid_argument("there is no fold " + kind);
    // Integers wrap alike in any order.
    using Fold = std::conditional_t<std::is_integral_v<T>, Adding<T>, Summing<T>>;
    fold<T, Fold>(queue, team, values, starts, out);
  };
  if (values.dtype == Dtype::kBool) return visitor(Tag<std::uint8_t>{});
  if (values.dtype == Dtype::kInt32) return visitor(Tag<std::int32_t>{});
  if (values.dtype == Dtype::kInt64) return visitor(Tag<std::int64_t>{});
  visit_float_dtype(values.dtype, visitor);
}

}  // namespace opcheck::cuda
