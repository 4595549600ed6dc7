/* Tells when some process opens or closes /dev/vhost-vsock, as a VMM does at a hot-plug. It does not tell
 * which. */
#pragma once

#include "base/macros.h"

enum vhost_news {
    VHOST_MAY_HAVE_CHANGED = 1,
    /* It was closed and then opened, so a VMM may have a new device under its old descriptor's number. */
    VHOST_MAY_BE_REPLACED = 2,
};

struct vhost_events {
    int inotify, watch; /* or -1 */
    bool was_closed;    /* according to the last call, whose caller may have looked only after the opening */
};

#define VHOST_EVENTS_INIT ((struct vhost_events){.inotify = -1, .watch = -1})

void vhost_events_deinit(struct vhost_events *events);
/* The enum vhost_news since the last call. The device is only watched, never opened. */
unsigned vhost_events_take(struct vhost_events *events);
