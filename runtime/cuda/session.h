/* One device, ready to take a plan's work: its primary context and a private stream. */
#ifndef MOEC_CUDA_SESSION_H
#define MOEC_CUDA_SESSION_H

#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"

/* Read-only once open, so any thread may enter it. */
typedef struct {
    cuda_driver driver;
    int device;
    cuda_device_facts facts;
    cuda_context context;
    cuda_stream stream;
} cuda_session;

/* Opens the driver and fills in `device` and `facts`. Makes no context. */
MOEC_MUST_USE moec_status cuda_session_find(int ordinal, cuda_session *out_session,
                                            moec_error *err);

/* Makes the context and the stream. Call cuda_session_end even after a failure. */
MOEC_MUST_USE moec_status cuda_session_start(cuda_session *session, moec_error *err);
void cuda_session_end(cuda_session *session);

/* The context is current only between these two, which leaves the host program's own alone. */
MOEC_MUST_USE moec_status cuda_session_enter(const cuda_session *session, moec_error *err);
void cuda_session_leave(const cuda_session *session);

#endif
