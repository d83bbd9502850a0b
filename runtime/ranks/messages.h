/* What the front end and a rank say to each other. The front end decides everything, and a rank
 * does to its executor what it is told. Activations never go this way: they go through NCCL.
 *
 * Both ends are the same version of the library, which MESSAGE_OPEN checks. So only that message
 * and MESSAGE_FAILED must keep their numbers and layouts. */
#ifndef MOEC_RANKS_MESSAGES_H
#define MOEC_RANKS_MESSAGES_H

#include "runtime/base/host.h"
#include "runtime/cuda/collectives.h"
#include "runtime/executor/sizing.h"

typedef enum {
    /* It goes to a rank with a rank_greeting, and is answered with a rank_facts. */
    MESSAGE_OPEN = 0x4d4f4543,
    /* It goes either way, with the status as its item, and a text. From the front end, it ends the
     * rank. */
    MESSAGE_FAILED,
    MESSAGE_BEAT, /* A heartbeat goes each way every second, so that silence means death. */
    /* The next ones go to a rank. */
    MESSAGE_LOAD, /* It carries a rank_orders, and is answered. */
    MESSAGE_WRITE,
    MESSAGE_RUN, /* It carries a program_list. */
    MESSAGE_READ,
    MESSAGE_MARK,
    /* It waits for the oldest mark, and is answered with what was read before that. */
    MESSAGE_WAIT,
    MESSAGE_STOP,
    /* The next ones come from a rank. */
    MESSAGE_PROGRESS, /* The offset is how many bytes of weights it has read. */
    MESSAGE_DATA,     /* A piece of an answer. */
    MESSAGE_DONE,     /* An answer's last piece. */
} message_kind;

typedef struct {
    uint32_t kind;
    int32_t item; /* A buffer, unless the kind says otherwise. */
    int64_t offset;
    uint64_t read_bytes;
    uint64_t payload_bytes; /* This many bytes follow the message. */
} message;

typedef struct {
    char version[32];
    uint64_t plan_checksum;
    uint32_t rank;
    bool runs_checks;
    bool no_overlap;
} rank_greeting;

typedef struct {
    char device_name[128];
    uint64_t available_bytes;
    memory_overhead overhead;
    host_room host; /* For all ranks on its machine together. */
    host_identity machine;
    collective_ids ids;
} rank_facts;

typedef struct {
    engine_sizes sizes;
    collective_ids ids;
} rank_orders;

#endif
