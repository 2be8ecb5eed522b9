// The specification of recurrent layers and gates.
#pragma once

#include <functional>

#include "kernels/backend.h"

namespace sardine::kernels::reference {

// Where a tile is, of the state that starts at an entry of the batch's state blocks.
using FindTile = std::function<float*(int32_t state, int tile)>;

void Convolve(const Batch& batch, Rows in, const ConvolutionArgs& args, const FindTile& find,
              Rows out);
void Scan(const Batch& batch, Rows in, Rows gates, const ScanArgs& args, const FindTile& find,
          Rows out);
void Gate(Rows in, Rows gates, const GateArgs& args, Rows out);

double Sigmoid(double x);
// What GELU multiplies x by, in its approximation by tanh.
double GeluTanhFactor(double x);

}  // namespace sardine::kernels::reference
