/* libvirt's functions, loaded at run time. */
#pragma once

#include <libvirt/libvirt-qemu.h>
#include <libvirt/virterror.h>

#include "base/error.h"

/* clang-format off */
#define LIBVIRT_FUNCTIONS(FUNCTION) \
    FUNCTION(virConnectOpen) FUNCTION(virDomainLookupByUUIDString) FUNCTION(virDomainIsActive) \
    FUNCTION(virDomainIsPersistent) FUNCTION(virDomainGetXMLDesc) FUNCTION(virDomainAttachDeviceFlags) \
    FUNCTION(virDomainDetachDeviceAlias) FUNCTION(virDomainQemuAgentCommand) FUNCTION(virGetLastError) \
    FUNCTION(virSetErrorFunc)
/* clang-format on */

struct libvirt_api {
#define FUNCTION_POINTER(name) __typeof__(name) *(name);
    LIBVIRT_FUNCTIONS(FUNCTION_POINTER)
#undef FUNCTION_POINTER
};

/* Fails with ENOENT if libvirt is not installed. */
int libvirt_api_load(struct libvirt_api *api, struct error *error);
