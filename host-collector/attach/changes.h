/* What `attach` can add to a VM. Both `detach` and a failed `attach` take it out again from here. */
#pragma once

#include "attach/libvirt_client.h"

/* In the order in which they are removed. */
enum change {
    CHANGE_PERSISTENT_AGENT,
    CHANGE_TRANSIENT_AGENT,
    CHANGE_DEFINED_DEVICE,
    CHANGE_LIVE_DEVICE,
    CHANGE_COUNT,
};

struct changes {
    bool has[CHANGE_COUNT];
};

bool changes_are_empty(const struct changes *changes);
/* For example "the vsock device in the VM's definition". */
const char *change_describe(enum change change);

/*
 * Removes them, and prints each as it starts. One failure does not stop the rest. If any may be left, it says
 * which and why on stderr, and returns false.
 */
bool changes_remove(struct libvirt *libvirt, const struct changes *changes);
