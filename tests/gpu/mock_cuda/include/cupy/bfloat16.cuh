// CuPy's bfloat16, without NVIDIA's headers. It is the upper half of a float.
#pragma once

class bfloat16 {
    unsigned short bits;

public:
    bfloat16() {}
    template <class T> bfloat16(T x) : bits(__float_as_int((float)x) >> 16) {}
    operator float() const { return __int_as_float(bits << 16); }
};
