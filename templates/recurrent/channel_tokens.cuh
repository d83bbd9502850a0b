/* What channel_prepare.cu leaves for channel_scan.cu: [rows, VALUE_HEADS] of these. */
#pragma once

#include "templates/recurrent/recurrence.cuh"

struct alignas(16) ChannelToken {
    float query[KEY_SIZE]; /* These two have their lengths. */
    float key[KEY_SIZE];
    float decays[KEY_SIZE];
    float value[VALUE_SIZE];
    float strength;
};
