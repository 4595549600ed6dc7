/* The vsock device that `attach` adds to a domain. Its alias tells it from one that was there before. */
#pragma once

#include "attach/libvirt_client.h"

/* Hot-plugs it. `live` is the domain as it was before. A known obstacle gets a fix. */
int vsock_device_plug(struct libvirt *libvirt, const struct libvirt_domain *live, struct error *error);
/* Unplugs it if it is there, and waits until the guest has released it. */
int vsock_device_unplug(struct libvirt *libvirt, struct error *error);

int vsock_device_define(struct libvirt *libvirt, struct error *error);
/* Takes it out of the domain's definition, if it is there. */
int vsock_device_undefine(struct libvirt *libvirt, struct error *error);
