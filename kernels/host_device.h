#pragma once

// Marks a function that kernels call on a GPU too.
#ifdef __CUDACC__
#define SARDINE_HOST_DEVICE __host__ __device__
#else
#define SARDINE_HOST_DEVICE
#endif
