/*
 * Asks a VMM where its vsock device is: QEMU over QMP, Firecracker and Cloud Hypervisor over their HTTP APIs.
 * Only requests that change nothing are sent. This takes any bytes as the VMM's answer, and does no I/O.
 */
#pragma once

#include "parser/vmm_arguments.h"

enum {
    VMM_ANSWER_MAX = 1 << 18, /* over the whole dialogue */
};

enum dialogue_status {
    DIALOGUE_GOES_ON,
    DIALOGUE_ANSWERED,
    DIALOGUE_FAILED,
};

struct vmm_dialogue;

/* Both functions append to `request` what is to be sent next. */
struct vmm_dialogue *vmm_dialogue_create(enum vmm_kind kind, byte_vec *request);
/* Takes more of the answer. With DIALOGUE_ANSWERED it has set the vsock device in `arguments`, or that there
 * is none. */
enum dialogue_status vmm_dialogue_feed(struct vmm_dialogue *dialogue, const void *bytes, size_t size,
                                       byte_vec *request, struct vmm_arguments *arguments);
void vmm_dialogue_destroy(struct vmm_dialogue *dialogue);
