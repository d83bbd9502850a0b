/* Brings a plan's weights from the file to the device, checking each extent on the way. */
#ifndef MOEC_CUDA_WEIGHTS_H
#define MOEC_CUDA_WEIGHTS_H

#include "runtime/cuda/session.h"
#include "runtime/plan/executor.h"

/* Call it with the session entered. `threads` is as in executor_options. Leaves the stream idle. */
MOEC_MUST_USE moec_status cuda_load_weights(const cuda_session *session, const plan_file *plan,
                                            cuda_address destination, int threads,
                                            const executor_layout *layout, moec_error *err);

#endif
