/* The vsock device that `attach` adds to a domain. Its alias tells it from one that was there before. */
#pragma once

#include "attach/virsh.h"

/* Hot-plugs it. `live` is the domain as it was before. A known obstacle gets a fix. */
int vsock_device_plug(struct virsh *virsh, const struct libvirt_domain *live, struct error *error);
/* Unplugs it if it is there, and waits until the guest has released it. */
int vsock_device_unplug(struct virsh *virsh, struct error *error);

int vsock_device_define(struct virsh *virsh, struct error *error);
/* Takes it out of the domain's definition, if it is there. */
int vsock_device_undefine(struct virsh *virsh, struct error *error);
