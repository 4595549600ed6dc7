/* Records which of a collector's targets runs on each CPU, from the kernel's records of context switches. */
#pragma once

#include "server/service.h"

struct switch_recorder;

struct switch_recorder *switch_recorder_create(struct peer *peer, struct error *error);
void switch_recorder_destroy(struct switch_recorder *recorder);

/* Appends the encoded timeline since the last call. */
void switch_recorder_take(struct switch_recorder *recorder, byte_vec *bytes);
