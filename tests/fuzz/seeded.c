/* Gives a harness its seeds, and then the same few hundred mutations of each on every run. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "tests/fuzz/fuzz.h"

enum {
    MUTATIONS = 300,
    MOST_CHANGES = 4,
    LONGEST_RUN = 24,
};

static size_t draw_below(size_t limit)
{
    static uint64_t draws;
    return mix_bits(draws++) % limit;
}

static void change(moec_bytes *input)
{
    size_t at = draw_below(input->size);
    size_t from = draw_below(input->size);
    size_t room = input->size - MOEC_MAX(at, from);
    size_t length = 1 + draw_below(MOEC_MIN(room, LONGEST_RUN));
    switch (draw_below(4)) {
    case 0:
        input->data[at] = (char)(input->data[at] ^ 1 << draw_below(8));
        break;
    case 1:
        input->data[at] = (char)draw_below(256);
        break;
    case 2:
        memmove(input->data + at, input->data + from, length);
        break;
    default:
        memmove(input->data + at, input->data + at + length, input->size - at - length);
        bytes_truncate(input, input->size - length);
    }
}

/* In an allocation of its exact size, so that a sanitizer sees a read past the end. */
static bool try_mutation(const moec_bytes *seed)
{
    moec_bytes input = {0};
    bytes_append(&input, seed->data, seed->size);
    for (size_t left = 1 + draw_below(MOST_CHANGES); left > 0 && input.size > 0; left--)
        change(&input);
    uint8_t *exact = malloc(MOEC_MAX(input.size, 1));
    FUZZ_EXPECT(exact && !input.failed);
    memcpy(exact, input.data, input.size);
    bool accepted = fuzz_one(exact, input.size);
    free(exact);
    bytes_free(&input);
    return accepted;
}

int main(void)
{
    moec_bytes seed = {0};
    for (size_t index = 0; fuzz_seed(index, &seed); index++) {
        FUZZ_EXPECT(fuzz_one((const uint8_t *)seed.data, seed.size));
        int accepted = 0;
        for (int mutation = 0; mutation < MUTATIONS; mutation++)
            accepted += try_mutation(&seed);
        printf("seed %zu: %d of %d mutations were accepted\n", index, accepted, MUTATIONS);
        bytes_free(&seed);
    }
    return 0;
}
