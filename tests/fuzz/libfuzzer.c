/* libFuzzer's entry points. The seeds are written into the folder that MOEC_FUZZ_SEEDS names. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/file.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerInitialize(const int *count, char ***arguments)
{
    (void)count;
    (void)arguments;
    const char *folder = getenv("MOEC_FUZZ_SEEDS");
    moec_bytes seed = {0};
    for (size_t index = 0; folder && fuzz_seed(index, &seed); index++) {
        char path[4096];
        moec_error err;
        snprintf(path, sizeof path, "%s/seed-%zu", folder, index);
        FUZZ_EXPECT(file_write(path, seed.data, seed.size, &err) == MOEC_OK);
        bytes_free(&seed);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_one(data, size);
    return 0;
}
