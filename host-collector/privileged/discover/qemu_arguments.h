/* QEMU's command line, as people, libvirt and Proxmox write it. The first word is the program. */
#pragma once

#include "privileged/discover/vmm_arguments.h"

/* Whether it has an option that only QEMU has. */
bool qemu_arguments_recognise(const char *const *words, size_t count);
void qemu_arguments_parse(const char *const *words, size_t count, struct vmm_arguments *arguments);
