/* NCCL's symmetric windows, in which a small exchange takes one round over NVLink. */
#ifndef MOEC_CUDA_WINDOWS_H
#define MOEC_CUDA_WINDOWS_H

#include "runtime/cuda/collectives.h"
#include "runtime/cuda/session.h"

/* Sets `collectives->window` to memory of this size, if NCCL can allocate it, and registers that
 * along each axis where every rank can. The neighbours must call it too, after collectives_connect
 * and with the session entered. It is no failure if no window comes of it. */
MOEC_MUST_USE moec_status windows_open(cuda_collectives *collectives, const cuda_session *session,
                                       uint64_t bytes, moec_error *err);

#endif
