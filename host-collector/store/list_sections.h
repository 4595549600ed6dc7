/*
 * The sections of a recording that hold lists. A list's own section, such as "host.waited_for", has its rows
 * with their amounts. Each further figure has a section after it, such as "host.cpu_quotas.period_ns", so a
 * list can gain a figure.
 */
#pragma once

#include "store/codec_state.h"

enum {
    LIST_SECTIONS = (HOST_LIST_COUNT + GUEST_LIST_COUNT + TARGET_LIST_COUNT + 1) * ROW_FIGURES
};

/* The second gives false too for a number that is no section. */
bool list_section_exists(int number);
bool list_section_name(int number, char *name, size_t size);
void list_section_code(struct sample_codec *codec, int number, struct kept_vm *vm,
                       const struct vm_sample *given);
/* Makes it unmeasured. */
void list_section_clear(int number, struct kept_vm *vm);
