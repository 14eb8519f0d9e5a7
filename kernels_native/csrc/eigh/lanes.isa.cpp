// The paths that use vector registers, compiled for each instruction set.
#include "eigh/columns.h"
#include "eigh/eigh.h"
#include "eigh/groups.h"
#include "eigh/middling.h"

namespace opcheck::eigh::OPCHECK_ISA {
namespace {

// So many groups advance together, up to the order at which they fill the level 2 cache.
constexpr int kGroups = 4, kMostTogether = 32;

// With the order known, loops of one or two rounds unroll. They cost more to start than to run.
template <class T>
__attribute__((flatten)) void solve_order_three(const Problem<T>& problem, Index begin, Index end) {
  solve_groups<Pack<T>, kGroups>(problem, std::integral_constant<int, 3>(), begin, end);
}

template <class T>
void solve_together(const Problem<T>& problem, int n, Index begin, Index end) {
  if constexpr (!kIsComplex<T>) {
    if (n == 3) return solve_order_three(problem, begin, end);
  }
  solve_groups<Pack<T>, kGroups>(problem, n, begin, end);
}

}  // namespace

template <class T>
void solve_in_registers(const Problem<T>& problem, Index begin, Index end) {
  if (problem.x.rows() > kMaxLaneOrder) return solve_middling(problem, begin, end);
  // Scalar code gives the same bits, and is quicker than a register that is nearly empty.
  constexpr Index lanes = kLanes<Real<T>>;
  const Index left_over = (end - begin) % lanes;
  const Index split = left_over <= ceil_div(lanes, 4) ? end - left_over : end;
  const int n = static_cast<int>(problem.x.rows());
  const Index sets = n > kMostTogether ? 0 : ceil_div(split - begin, lanes) / kGroups;
  const Index together = std::min(split, begin + sets * kGroups * lanes);
  if (begin < together) solve_together(problem, n, begin, together);
  if (together < split) solve_groups<Pack<T>, 1>(problem, n, together, split);
  if (split < end) solve_groups<T, 1>(problem, n, split, end);
}

template <class T>
Scaling<T> reduce_in_registers(const Problem<T>& problem, Index position, const Reduced<T>& out) {
  Solver<T> solver{};
  solver.n = static_cast<int>(problem.x.rows());
  solver.a = out.reflectors, solver.tau = out.tau;
  solver.tridiagonal.d = out.diagonal, solver.tridiagonal.e = out.subdiagonal;
  read_group(problem, position, 1, solver);
  ColumnReduction<T>(solver.n).reduce(solver);
  if (solver.undo.non_finite) throw Failure{Failure::kNonFinite, position};
  return {solver.undo.offset, solver.undo.scale};
}

template <class T>
void differentiate_in_lanes(const GradientProblem<T>& problem, Index begin, Index end) {
  differentiate_groups<Pack<T>>(problem, begin, end, LoopProduct{});
}

#define OPCHECK_INSTANTIATE(T)                                       \
  template void solve_in_registers(const Problem<T>&, Index, Index); \
  template void differentiate_in_lanes(const GradientProblem<T>&, Index, Index);
OPCHECK_INSTANTIATE(float)
OPCHECK_INSTANTIATE(double)
OPCHECK_INSTANTIATE(Complex<float>)
OPCHECK_INSTANTIATE(Complex<double>)
template Scaling<float> reduce_in_registers(const Problem<float>&, Index, const Reduced<float>&);
template Scaling<double> reduce_in_registers(const Problem<double>&, Index, const Reduced<double>&);

}  // namespace opcheck::eigh::OPCHECK_ISA
