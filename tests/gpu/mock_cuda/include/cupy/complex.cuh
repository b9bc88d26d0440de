// CuPy's complex numbers need NVIDIA's compiler. `cuda.h` puts the standard ones in their place.
