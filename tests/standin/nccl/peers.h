/* A communicator of the stand-in for NCCL: a socket to each of the other ranks. */
#ifndef MOEC_STANDIN_PEERS_H
#define MOEC_STANDIN_PEERS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "runtime/cuda/nccl.h"
#include "runtime/plan/format.h"

struct ncclComm {
    int size;
    int rank;
    atomic_bool is_aborted;
    uint64_t captured[PLAN_MAX_RANKS]; /* Operations so far that involve each peer. */
    nccl_id id;
    const char *window;
    size_t window_bytes;
    int sockets[PLAN_MAX_RANKS];
};

/* As NCCL does, these wait for ever for a rank that is dead. Only an abort ends the last two. */
bool peers_connect(nccl_communicator self, const nccl_id *id);
bool peers_send(nccl_communicator self, int peer, const void *data, size_t size);
bool peers_receive(nccl_communicator self, int peer, void *out_data, size_t size);
void peers_close(nccl_communicator self);

#endif
