/* Messages over a connected stream socket. A call that yields false has found the other end gone.
 */
#ifndef MOEC_RANKS_LINK_H
#define MOEC_RANKS_LINK_H

#include "runtime/base/bytes.h"
#include "runtime/ranks/messages.h"

enum {
    BEAT_MILLISECONDS = 1000,
    /* Beats are counted and not timed, so that a job which is suspended as a whole goes on. */
    BEATS_UNTIL_DEAD = 15,
};

typedef struct {
    int socket;
    pthread_mutex_t sending;
    moec_bytes queued;
} rank_link;

/* Duplicates the socket. Close the link even after a failure. */
MOEC_MUST_USE moec_status link_open(rank_link *self, int socket, moec_error *err);
void link_close(rank_link *self);

/* For one thread: gathers messages, and sends them in one piece. */
void link_queue(rank_link *self, message head, const void *payload);
bool link_flush(rank_link *self);

/* Any thread. */
bool link_send(rank_link *self, message head, const void *payload);
bool link_send_failure(rank_link *self, moec_status status, const moec_error *cause);
/* Never waits: while other data is on its way, that will do. */
void link_beat(rank_link *self);
/* Both ends then find the other gone. */
void link_hang_up(const rank_link *self);

/* For one thread, once the socket is readable. Appends the payload. */
bool link_receive(const rank_link *self, message *out_head, moec_bytes *out_payload);

#endif
