/* Picks and describes the share that is to blame. */
#pragma once

#include "analysis/snapshot.h"

#define CULPRIT_TEXT_SIZE (SHARE_NAME_SIZE + 64)

/* What held the VM's host CPUs longest, apart from a quota and from what is not known; or NULL. */
const struct share *culprit_of_steal(const struct host_snapshot *host);
/* The register, port or address behind at least half of a reason's exits; or NULL. */
const struct share *culprit_of_exits(const struct exit_reason *reason);

/* "the VM batch3", "port 0x3f8 (serial)". Returns `text`. */
const char *culprit_describe(const struct share *share, char text[CULPRIT_TEXT_SIZE]);
