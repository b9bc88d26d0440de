// CuPy's half precision, without NVIDIA's headers.
#pragma once

class float16 {
    _Float16 value;

public:
    float16() {}
    template <class T> float16(T x) : value((double)x) {}
    operator float() const { return value; }
};
