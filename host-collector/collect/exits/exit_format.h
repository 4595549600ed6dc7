/* What this kernel's kvm:kvm_exit records mean: where the reason lies, and what it is called. */
#pragma once

#include "model/exits.h"
#include "perf/trace_format.h"

/*
 * A reason as the kernel gives it: a kind in the high half and a code in the low. On x86 they are `isa` and
 * `exit_reason`, on arm64 `ret` and `esr_ec`. Several may share one name.
 */
typedef uint64_t exit_key;

static inline exit_key exit_key_of(uint32_t kind, uint32_t code)
{
    return (uint64_t)kind << 32 | code;
}

struct exit_format {
    bool is_arm64;
    struct trace_field kind, code;
    trace_symbol_vec vmx, svm;          /* x86 */
    trace_symbol_vec exceptions, traps; /* arm64 */
};

/* Fills an empty format from the bytes of events/kvm/kvm_exit/format, and leaves it empty if it fails. */
int exit_format_parse(struct exit_format *format, const void *bytes, size_t size, struct error *error);
void exit_format_deinit(struct exit_format *format);

/* The reason in a raw record. False if the record is too short. */
bool exit_format_key(const struct exit_format *format, const void *record, size_t size, exit_key *key);
/* The kernel's name in lower case, or one such as "vmx-0x4f" where it has none. */
void exit_format_name(const struct exit_format *format, exit_key key, char name[EXIT_NAME_SIZE]);
