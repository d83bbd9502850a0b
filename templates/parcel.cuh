/* What a replica shows the others before a layer of spread experts.
 *
 * A parcel is PARCEL_HEAD_BYTES that start with the number of live rows, then a ParcelRow for each
 * row of the bucket. */
#pragma once

#include "templates/normed.cuh"

CONSTANT(WIDTH, 2880);
CONSTANT(EXPERTS, 128);

struct alignas(16) ParcelRow {
    bf16 weighted[WIDTH];
    float squares[WIDTH / SQUARES_GROUP];
    float logits[EXPERTS];
};

static_assert(sizeof(ParcelRow) == PARCEL_ROW_BYTES(WIDTH, EXPERTS), "the passes size parcels");

/* With all threads of the block, in pieces of this type. */
template <class Piece, int BYTES>
DEVICE void copy_row(void *destination, const void *source)
{
    for (u32 i = threadIdx.x; i < BYTES / sizeof(Piece); i += ROW_THREADS)
        static_cast<Piece *>(destination)[i] = static_cast<const Piece *>(source)[i];
}
