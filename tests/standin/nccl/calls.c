/* A libnccl.so.2 for the stand-in driver, whose ranks are processes on one machine.
 *
 * It is stricter than NCCL: an operation must meet the one that its peers
 * captured at the same point, with the same kind, length and offsets in any window. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/standin/driver/host_calls.h"
#include "tests/standin/nccl/peers.h"

#define DECLARE_ENTRY_POINT(result, symbol, ...)                                                   \
    __attribute__((visibility("default"))) result symbol(__VA_ARGS__);
NCCL_FUNCTIONS(DECLARE_ENTRY_POINT)
NCCL_WINDOW_FUNCTIONS(DECLARE_ENTRY_POINT)

cuda_result cuMemAlloc_v2(cuda_address *out_address, size_t size);
cuda_result cuMemFree_v2(cuda_address address);
cuda_result cuStreamSynchronize(cuda_stream stream);

enum {
    NCCL_SYSTEM_ERROR = 2,
    NCCL_INVALID_USAGE = 5,
};

/* What two ranks must agree on. */
typedef struct {
    uint64_t kind; /* A receive counts as a send. */
    uint64_t floats;
    uint64_t capture;
    int64_t offsets[2];
} label;

typedef struct {
    nccl_communicator communicator;
    plan_launch_kind kind;
    const float *source;
    float *destination;
    size_t floats;
    int peer;
    uint64_t capture;
} operation;

/* -1 outside the window. */
static int64_t window_offset(const operation *self, const float *data)
{
    uintptr_t offset = (uintptr_t)data - (uintptr_t)self->communicator->window;
    return offset < self->communicator->window_bytes ? (int64_t)offset : -1;
}

static label label_of(const operation *self)
{
    return (label){self->kind == PLAN_LAUNCH_RECEIVE ? PLAN_LAUNCH_SEND : self->kind,
                   self->floats,
                   self->capture,
                   {window_offset(self, self->source), window_offset(self, self->destination)}};
}

/* Failures are those of only some ranks, which is the harder case. */
static bool is_first_somewhere;

static bool windows_are(const char *setting)
{
    const char *text = getenv("MOEC_STANDIN_WINDOWS");
    return text && strcmp(text, setting) == 0;
}

static void give(const operation *self, int peer, const float *data)
{
    label own = label_of(self);
    if (peers_send(self->communicator, peer, &own, sizeof own))
        peers_send(self->communicator, peer, data, self->floats * sizeof *data);
}

/* An abort is no fault: the graph goes on with whatever is there. */
static bool take(const operation *self, int peer, float *out_data)
{
    label own = label_of(self);
    label theirs;
    if (!peers_receive(self->communicator, peer, &theirs, sizeof theirs))
        return true;
    if (memcmp(&own, &theirs, sizeof own) != 0) {
        fprintf(stderr, "stand-in: ranks %d and %d of a communicator run different collectives\n",
                self->communicator->rank, peer);
        return false;
    }
    peers_receive(self->communicator, peer, out_data, self->floats * sizeof *out_data);
    return true;
}

/* Every rank takes its peers in order, and in each pair the lower one gives first. */
static bool exchange(const operation *self, float *out_shares)
{
    int rank = self->communicator->rank;
    for (int peer = 0; peer < self->communicator->size; peer++) {
        const float *given =
            self->source + (self->kind == PLAN_LAUNCH_REDUCE_SCATTER ? peer * self->floats : 0);
        float *taken = out_shares + peer * self->floats;
        if (peer == rank)
            memmove(taken, given, self->floats * sizeof *given);
        if (peer > rank)
            give(self, peer, given);
        if (peer != rank && !take(self, peer, taken))
            return false;
        if (peer < rank)
            give(self, peer, given);
    }
    return true;
}

static bool reduce(const operation *self)
{
    size_t ranks = (size_t)self->communicator->size;
    float *shares = calloc(ranks * self->floats, sizeof *shares);
    bool is_sound = shares && exchange(self, shares);
    for (size_t i = 0; is_sound && i < self->floats; i++) {
        self->destination[i] = shares[i];
        for (size_t rank = 1; rank < ranks; rank++)
            self->destination[i] += shares[rank * self->floats + i];
    }
    free(shares);
    return is_sound;
}

static bool is_in_bounds(const operation *self)
{
    size_t bytes = self->floats * sizeof(float);
    size_t all_bytes = bytes * (size_t)self->communicator->size;
    return (!self->source ||
            standin_check_range(self->source,
                                self->kind == PLAN_LAUNCH_REDUCE_SCATTER ? all_bytes : bytes)) &&
           (!self->destination ||
            standin_check_range(self->destination,
                                self->kind == PLAN_LAUNCH_ALL_GATHER ? all_bytes : bytes));
}

static bool perform(const void *arguments)
{
    const operation *self = arguments;
    if (!is_in_bounds(self))
        return false;
    switch (self->kind) {
    case PLAN_LAUNCH_SEND:
        give(self, self->peer, self->source);
        return true;
    case PLAN_LAUNCH_RECEIVE:
        return take(self, self->peer, self->destination);
    case PLAN_LAUNCH_ALL_GATHER:
        return exchange(self, self->destination);
    default:
        return reduce(self);
    }
}

/* The ranks' vote on windows is the one operation outside a graph. */
static nccl_result vote(const operation *self, cuda_stream stream)
{
    return cuStreamSynchronize(stream) == DRIVER_SUCCESS && perform(self) ? NCCL_SUCCESS
                                                                          : NCCL_SYSTEM_ERROR;
}

static nccl_result capture(operation self, unsigned type, unsigned reduction, cuda_stream stream)
{
    nccl_communicator communicator = self.communicator;
    bool is_pair = self.kind == PLAN_LAUNCH_SEND || self.kind == PLAN_LAUNCH_RECEIVE;
    if (type != NCCL_FLOAT32 || reduction != NCCL_SUM || self.peer < 0 ||
        self.peer >= communicator->size)
        return NCCL_INVALID_USAGE;
    if (communicator->is_aborted)
        return NCCL_INVALID_USAGE;
    if (self.kind == PLAN_LAUNCH_ALL_REDUCE && self.floats == 1)
        return vote(&self, stream);
    if (!is_pair && windows_are("required") &&
        (window_offset(&self, self.source) < 0 || window_offset(&self, self.destination) < 0))
        return NCCL_INVALID_USAGE;
    self.capture = communicator->captured[is_pair ? self.peer : communicator->rank]++;
    return standin_capture_call(stream, perform, &self, sizeof self) == DRIVER_SUCCESS
               ? NCCL_SUCCESS
               : NCCL_INVALID_USAGE;
}

nccl_result ncclAllReduce(const void *source, void *destination, size_t count, unsigned type,
                          unsigned reduction, nccl_communicator communicator, cuda_stream stream)
{
    return capture((operation){communicator, PLAN_LAUNCH_ALL_REDUCE, source, destination, count},
                   type, reduction, stream);
}

nccl_result ncclReduceScatter(const void *source, void *destination, size_t count, unsigned type,
                              unsigned reduction, nccl_communicator communicator,
                              cuda_stream stream)
{
    return capture(
        (operation){communicator, PLAN_LAUNCH_REDUCE_SCATTER, source, destination, count}, type,
        reduction, stream);
}

nccl_result ncclAllGather(const void *source, void *destination, size_t count, unsigned type,
                          nccl_communicator communicator, cuda_stream stream)
{
    return capture((operation){communicator, PLAN_LAUNCH_ALL_GATHER, source, destination, count},
                   type, NCCL_SUM, stream);
}

nccl_result ncclSend(const void *source, size_t count, unsigned type, int peer,
                     nccl_communicator communicator, cuda_stream stream)
{
    return capture((operation){communicator, PLAN_LAUNCH_SEND, source, NULL, count, peer}, type,
                   NCCL_SUM, stream);
}

nccl_result ncclRecv(void *destination, size_t count, unsigned type, int peer,
                     nccl_communicator communicator, cuda_stream stream)
{
    return capture((operation){communicator, PLAN_LAUNCH_RECEIVE, NULL, destination, count, peer},
                   type, NCCL_SUM, stream);
}

const char *ncclGetErrorString(nccl_result result)
{
    return result == NCCL_INVALID_USAGE ? "refused by the stand-in" : "a system call failed";
}

const char *ncclGetLastError(nccl_communicator communicator)
{
    (void)communicator;
    return "";
}

nccl_result ncclGetUniqueId(nccl_id *out_id)
{
    static atomic_int count;
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    *out_id = (nccl_id){0};
    snprintf(out_id->bytes, sizeof out_id->bytes, "moec-nccl-%d-%ld-%d", getpid(), now.tv_nsec,
             count++);
    return NCCL_SUCCESS;
}

nccl_result ncclCommInitRank(nccl_communicator *out_communicator, int size, nccl_id id, int rank)
{
    if (size > PLAN_MAX_RANKS || rank < 0 || rank >= size || !id.bytes[0])
        return NCCL_INVALID_USAGE;
    nccl_communicator self = malloc(sizeof *self);
    if (!self)
        return NCCL_SYSTEM_ERROR;
    *self = (struct ncclComm){size, rank, .id = id};
    if (!peers_connect(self, &id)) {
        free(self);
        return NCCL_SYSTEM_ERROR;
    }
    is_first_somewhere |= rank == 0;
    *out_communicator = self;
    return NCCL_SUCCESS;
}

nccl_result ncclCommSplit(nccl_communicator communicator, int color, int key,
                          nccl_communicator *out_copy, void *settings)
{
    if (color != 0 || key != communicator->rank || settings)
        return NCCL_INVALID_USAGE;
    nccl_id id = communicator->id;
    id.bytes[0]++;
    return ncclCommInitRank(out_copy, communicator->size, id, key);
}

nccl_result ncclMemAlloc(void **out_memory, size_t size)
{
    cuda_address address = 0;
    if ((windows_are("unallocated") && !is_first_somewhere) ||
        cuMemAlloc_v2(&address, size) != DRIVER_SUCCESS)
        return NCCL_SYSTEM_ERROR;
    *out_memory = (void *)(uintptr_t)address;
    return NCCL_SUCCESS;
}

nccl_result ncclMemFree(void *memory)
{
    return cuMemFree_v2((uintptr_t)memory) == DRIVER_SUCCESS ? NCCL_SUCCESS : NCCL_INVALID_USAGE;
}

/* All ranks must give as many bytes. */
nccl_result ncclCommWindowRegister(nccl_communicator communicator, void *memory, size_t size,
                                   nccl_window *out_window, int flags)
{
    if (flags != NCCL_WINDOW_SYMMETRIC)
        return NCCL_INVALID_USAGE;
    for (int peer = 0; peer < communicator->size; peer++) {
        size_t theirs = size;
        if (peer != communicator->rank && peers_send(communicator, peer, &size, sizeof size))
            peers_receive(communicator, peer, &theirs, sizeof theirs);
        if (theirs != size)
            abort();
    }
    if (windows_are("refused") && communicator->rank == 0) {
        communicator->is_aborted = true;
        return NCCL_SYSTEM_ERROR;
    }
    communicator->window = memory;
    communicator->window_bytes = size;
    *out_window = memory;
    return NCCL_SUCCESS;
}

nccl_result ncclCommGetAsyncError(nccl_communicator communicator, nccl_result *out_state)
{
    (void)communicator;
    *out_state = NCCL_SUCCESS;
    return NCCL_SUCCESS;
}

/* As NCCL does, it waits until no graph can use the communicator. */
nccl_result ncclCommDestroy(nccl_communicator communicator)
{
    while (standin_graphs_with_calls() > 0)
        poll(NULL, 0, 1);
    peers_close(communicator);
    free(communicator);
    return NCCL_SUCCESS;
}

nccl_result ncclCommAbort(nccl_communicator communicator)
{
    communicator->is_aborted = true;
    return ncclCommDestroy(communicator);
}
