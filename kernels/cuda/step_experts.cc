#include "kernels/cuda/step_experts.h"

#include "kernels/cuda/device_weights.h"
#include "kernels/cuda/head_products.h"

namespace sardine::kernels::gpu {

void StepExperts::LinearByHead(Rows in, const HeadMatrices& matrices, int passed,
                               const HeadRows& work, Rows out) {
  if (in.count == 0) return;
  const auto& loaded = static_cast<const DeviceHeads&>(matrices);
  SARDINE_CHECK(int64_t{in.count} * matrices.heads <= loaded.lists->size);
  HeadProductArgs args = {Operands(in), Operands(out),   step_.Count(in.count), matrices.heads,
                          passed,       loaded.products, loaded.lists->tiles};
  for (MatmulArgs& product : args.products) {
    product.in = Operands(work.inputs);
    product.out = Operands(work.outputs);
    step_.ReserveScratch(MatmulScratchBytes(product, int64_t{args.rows.most} * args.heads));
  }
  for (LaunchPtr& launch : gpu::LinearByHead(args, multiprocessors_)) step_.Add(std::move(launch));
}

void StepExperts::MixExperts(Rows in, Rows scores, const Experts& experts, const ExpertRows& work,
                             Rows out) {
  if (in.count == 0) return;
  const auto& loaded = static_cast<const DeviceExperts&>(experts);
  const RouteLists& lists = *loaded.lists;
  const int chosen = experts.routing.chosen;
  SARDINE_CHECK(scores.width == experts.count && int64_t{in.count} * chosen <= lists.size);
  ExpertsArgs args = {View(in),        Floats(scores),  View(out),         step_.Count(in.count),
                      experts.routing, experts.bias[0], experts.scales[0], lists};
  const auto between = [&](std::vector<MatmulArgs> products, Rows from, DeviceRows to) {
    for (MatmulArgs& product : products) {
      product.in = Operands(from);
      product.out = to;
      step_.ReserveScratch(MatmulScratchBytes(product, int64_t{args.rows.most} * chosen));
    }
    return products;
  };
  const bool whole = loaded.shares.empty();
  const DeviceRows own_mlp = Operands(whole ? work.mlp : work.own_mlp);
  args.gate_up = between(loaded.gate_up, work.inputs, own_mlp);
  args.down = between(loaded.down, work.mlp, Floats(work.outputs));
  for (LaunchPtr& launch : StartExperts(args, multiprocessors_)) step_.Add(std::move(launch));
  if (!whole) group_.Gather({own_mlp, loaded.shares, Operands(work.mlp), args.rows, chosen}, step_);
  for (LaunchPtr& launch : FinishExperts(args, multiprocessors_)) step_.Add(std::move(launch));
}

}  // namespace sardine::kernels::gpu
