#include "tests/standin/nccl/peers.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    PAUSE_MILLISECONDS = 5
};

/* In the abstract namespace, which leaves no file behind. */
static struct sockaddr_un address_of(const nccl_id *id, int rank)
{
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%.80s-%d", id->bytes, rank);
    return address;
}

static bool call_peer(nccl_communicator self, const nccl_id *id, int peer)
{
    struct sockaddr_un address = address_of(id, peer);
    self->sockets[peer] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (self->sockets[peer] < 0)
        return false;
    while (connect(self->sockets[peer], (struct sockaddr *)&address, sizeof address) != 0)
        poll(NULL, 0, PAUSE_MILLISECONDS);
    return peers_send(self, peer, &self->rank, sizeof self->rank);
}

static bool answer_peer(nccl_communicator self, int listener)
{
    int caller = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    int peer = 0;
    if (caller < 0 || recv(caller, &peer, sizeof peer, MSG_WAITALL) != sizeof peer)
        return false;
    self->sockets[peer] = caller;
    return true;
}

bool peers_connect(nccl_communicator self, const nccl_id *id)
{
    struct sockaddr_un address = address_of(id, self->rank);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return false;
    bool is_sound = bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                    listen(listener, self->size) == 0;
    for (int peer = 0; is_sound && peer < self->size; peer++) {
        if (peer != self->rank)
            is_sound = peer < self->rank ? call_peer(self, id, peer) : answer_peer(self, listener);
    }
    close(listener);
    return is_sound;
}

static bool move(nccl_communicator self, int peer, char *data, size_t size, short direction)
{
    int socket = self->sockets[peer];
    while (size > 0 && !self->is_aborted) {
        ssize_t moved = direction == POLLIN ? recv(socket, data, size, MSG_DONTWAIT)
                                            : send(socket, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (moved > 0) {
            data += moved;
            size -= (size_t)moved;
        } else {
            bool is_alive = moved < 0 && errno == EAGAIN;
            poll(&(struct pollfd){socket, direction}, is_alive, 10 * PAUSE_MILLISECONDS);
        }
    }
    return size == 0;
}

bool peers_send(nccl_communicator self, int peer, const void *data, size_t size)
{
    return move(self, peer, (char *)data, size, POLLOUT);
}

bool peers_receive(nccl_communicator self, int peer, void *out_data, size_t size)
{
    return move(self, peer, out_data, size, POLLIN);
}

void peers_close(nccl_communicator self)
{
    for (int peer = 0; peer < self->size; peer++) {
        if (peer != self->rank)
            close(self->sockets[peer]);
    }
}
