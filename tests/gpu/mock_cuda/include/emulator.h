// What `emulator.cpp` gives the kernels.
#pragma once

#define VISIBLE extern "C" __attribute__((visibility("default")))

struct Dimensions {
    unsigned x, y, z;
};

VISIBLE Dimensions threadIdx, blockIdx, gridDim, blockDim;
VISIBLE void __syncthreads();
// Waits for the warp, and returns the bits that this lane of it has offered.
VISIBLE long long exchange(long long bits, int lane);
