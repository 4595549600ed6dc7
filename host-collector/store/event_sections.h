/* The sections for what events have gained since format 1. Each is one of sample_sections.c's table. */
#pragma once

#include "store/codec_state.h"

void code_guest_event_traits(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *given);
void code_host_event_traits(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *given);
