#include "collect/exits/exit_format.h"

#include <ctype.h>

#include "base/scope.h"
#include "base/text.h"

enum {
    ISA_VMX = 1,
    ISA_SVM = 2,
    VMX_BASIC_REASON = 0xffff, /* the bits above are flags */
    ARM64_TRAP = 2,
};

static bool find_fields(struct exit_format *format, const char *text, const char *kind, const char *code)
{
    return trace_format_field(text, kind, &format->kind) && trace_format_field(text, code, &format->code);
}

int exit_format_parse(struct exit_format *format, const void *bytes, size_t size, struct error *error)
{
    AUTO_FREE char *text = memory_allocate(size + 1, 1);
    if (size)
        memcpy(text, bytes, size);

    if (find_fields(format, text, "isa", "exit_reason")) {
        trace_format_symbols(text, "exit_reason", 0, &format->vmx);
        trace_format_symbols(text, "exit_reason", 1, &format->svm);
    } else if (find_fields(format, text, "ret", "esr_ec")) {
        format->is_arm64 = true;
        trace_format_symbols(text, "ret", 0, &format->exceptions);
        trace_format_symbols(text, "esr_ec", 0, &format->traps);
    } else {
        exit_format_deinit(format);
        return error_set(error, "this kernel's kvm:kvm_exit has neither x86's fields (isa, exit_reason) nor "
                                "arm64's (ret, esr_ec)");
    }
    return 0;
}

void exit_format_deinit(struct exit_format *format)
{
    VEC_FREE(&format->vmx);
    VEC_FREE(&format->svm);
    VEC_FREE(&format->exceptions);
    VEC_FREE(&format->traps);
    *format = (struct exit_format){0};
}

bool exit_format_key(const struct exit_format *format, const void *record, size_t size, exit_key *key)
{
    uint32_t kind, code;
    if (!trace_field_read(format->kind, record, size, &kind) ||
        !trace_field_read(format->code, record, size, &code))
        return false;
    *key = exit_key_of(kind, code);
    return true;
}

static void name_from(const trace_symbol_vec *symbols, const char *family, uint32_t code,
                      char name[EXIT_NAME_SIZE])
{
    VEC_EACH(symbol, symbols) {
        if ((uint32_t)symbol->value != code)
            continue;
        text_clean(name, EXIT_NAME_SIZE, symbol->name);
        for (char *letter = name; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        return;
    }
    text_format(name, EXIT_NAME_SIZE, "%s-0x%x", family, code);
}

void exit_format_name(const struct exit_format *format, exit_key key, char name[EXIT_NAME_SIZE])
{
    uint32_t kind = key >> 32, code = (uint32_t)key;

    if (format->is_arm64 && kind == ARM64_TRAP)
        name_from(&format->traps, "trap", code, name);
    else if (format->is_arm64)
        name_from(&format->exceptions, "exception", kind, name);
    else if (kind == ISA_VMX)
        name_from(&format->vmx, "vmx", code & VMX_BASIC_REASON, name);
    else if (kind == ISA_SVM)
        name_from(&format->svm, "svm", code, name);
    else
        text_format(name, EXIT_NAME_SIZE, "isa%u-0x%x", kind, code);
}
