/* Lets a C++ parser read a template's declarations. Function bodies are skipped. */
#define __device__
#define __global__
#define __forceinline__ inline
#define __maxnreg__(count)

extern const struct Index {
    unsigned x, y, z;
} threadIdx, blockIdx, gridDim;
int min(int a, int b);
int max(int a, int b);
