/* Lets a C++ parser read a template's declarations. Function bodies are skipped. */
#define __device__
#define __global__
#define __forceinline__ inline
#define __maxnreg__(count)

extern const struct BlockIndex {
    unsigned x, y, z;
} blockIdx;
int min(int a, int b);
