/* Whether a plan can run on a device, and if not, what to do about it. */
#ifndef MOEC_CUDA_COMPATIBILITY_H
#define MOEC_CUDA_COMPATIBILITY_H

#include "runtime/cuda/device.h"
#include "runtime/plan/plan.h"

MOEC_MUST_USE moec_status cuda_check_compatibility(const plan_file *plan,
                                                   const cuda_device_facts *device,
                                                   moec_error *err);

#endif
