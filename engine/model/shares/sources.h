// A shard's part of weights that are on their way in. Only that part is ever read.
#pragma once

#include "engine/model/shares/share.h"
#include "kernels/backend.h"

namespace sardine::model {

// `rows` is not empty, and in a gated matrix has the same of both halves.
kernels::MatrixSource ShareOfRows(kernels::MatrixSource matrix, const Share& rows);

// Of a table without parts, by a cut at kColumnsTogether. Codes that are in an order of their own
// cannot be cut, so such a table stays whole.
kernels::MatrixSource ShareOfColumns(kernels::MatrixSource table, const Share& columns);

// The terms for those rows of the site's matrix, each with the whole of its down matrix.
kernels::AdapterSource::Site ShareOfTerms(kernels::AdapterSource::Site site, const Share& rows);

}  // namespace sardine::model
