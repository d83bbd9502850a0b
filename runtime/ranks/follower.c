/* The thread of a rank that listens to the front end, and never waits for the device. */
#include <poll.h>
#include <string.h>

#include "runtime/base/units.h"
#include "runtime/ranks/worker.h"

typedef struct {
    const plan_file *plan;
    const rank_options *options;
    rank_link link;
    rank_worker *worker; /* NULL before the greeting, and if that was refused. */
    bool is_greeted;
    bool is_stopped;
    double beat_at;
    moec_bytes payload;
} follower;

static rank_link *sender(follower *self)
{
    return self->worker ? worker_link(self->worker) : &self->link;
}

static moec_status take_greeting(follower *self, const message *head, moec_error *err)
{
    rank_greeting greeting;
    if (head->kind != MESSAGE_OPEN || self->payload.size != sizeof greeting)
        return moec_fail(err, MOEC_UNSUPPORTED, "it cannot understand rank 0");
    memcpy(&greeting, self->payload.data, sizeof greeting);
    if (strncmp(greeting.version, MOEC_VERSION, sizeof greeting.version) != 0)
        return moec_fail(err, MOEC_UNSUPPORTED, "it has libmoerun %s, and rank 0 has %.*s",
                         MOEC_VERSION, (int)sizeof greeting.version, greeting.version);
    if (greeting.plan_checksum != self->plan->header.header_checksum ||
        greeting.rank >= split_ranks(&self->plan->split))
        return moec_fail(err, MOEC_BAD_PLAN,
                         "%s is not the same plan as rank 0's; copy that file to every machine",
                         self->plan->path);
    return worker_start(self->plan, &greeting, self->options, self->link.socket, &self->worker,
                        err);
}

/* A failure of its own goes to the front end, which then tells every rank why it ends. */
static moec_status take_message(follower *self, const message *head, moec_error *err)
{
    if (head->kind == MESSAGE_FAILED)
        return moec_fail(err,
                         head->item > MOEC_OK && head->item != MOEC_IO ? head->item : MOEC_DEVICE,
                         "%s", bytes_text(&self->payload));
    if (!self->is_greeted) {
        self->is_greeted = true;
        moec_error cause;
        moec_status status = take_greeting(self, head, &cause);
        if (status != MOEC_OK)
            link_send_failure(&self->link, status, &cause);
    } else if (head->kind == MESSAGE_STOP) {
        self->is_stopped = true;
    } else if (head->kind != MESSAGE_BEAT && self->worker) {
        worker_post(self->worker, head, &self->payload);
    }
    return MOEC_OK;
}

static void beat_when_due(follower *self)
{
    double now = monotonic_seconds();
    if (!self->is_greeted || now - self->beat_at < BEAT_MILLISECONDS * 1e-3 / 2)
        return;
    self->beat_at = now;
    moec_error cause;
    moec_status status = self->worker ? worker_check(self->worker, &cause) : MOEC_OK;
    if (status == MOEC_OK)
        link_beat(sender(self));
    else
        link_send_failure(sender(self), status, &cause);
}

/* Rank 0 may take any time before it loads the plan. */
static moec_status listen_to_front_end(follower *self, moec_error *err)
{
    for (int silent_beats = 0; !self->is_stopped; beat_when_due(self)) {
        int ready = poll(&(struct pollfd){self->link.socket, POLLIN}, 1, BEAT_MILLISECONDS);
        if (ready == 0 && self->is_greeted && ++silent_beats == BEATS_UNTIL_DEAD)
            return moec_fail(err, MOEC_IO, "rank 0 has not answered for %d s", BEATS_UNTIL_DEAD);
        if (ready <= 0)
            continue;
        silent_beats = 0;
        message head;
        bytes_truncate(&self->payload, 0);
        if (!link_receive(&self->link, &head, &self->payload))
            return moec_fail(err, MOEC_IO, "rank 0 has died");
        MOEC_TRY(take_message(self, &head, err));
    }
    return MOEC_OK;
}

moec_status ranks_follow(const plan_file *plan, const rank_options *options, int socket,
                         moec_error *err)
{
    follower self = {plan, options};
    moec_status status = link_open(&self.link, socket, err);
    if (status == MOEC_OK)
        status = listen_to_front_end(&self, err);
    if (self.worker)
        worker_end(self.worker, status == MOEC_OK);
    link_hang_up(&self.link);
    link_close(&self.link);
    bytes_free(&self.payload);
    return status;
}
