#include "views/text/output.h"

#include <errno.h>

#include "views/text/formats.h"

int output_choose(enum output_format *format, enum output_format chosen, struct error *error)
{
    if (*format != OUTPUT_TEXT && *format != chosen)
        return error_set(error, "--json and --csv cannot be given together");
    *format = chosen;
    return 0;
}

uint64_t output_vcpu_exits(const struct vm_snapshot *vm, uint32_t vcpu)
{
    VEC_EACH(entry, &vm->exits.by_vcpu)
        if (entry->vcpu == vcpu)
            return entry->count;
    return UNMEASURED;
}

int output_write(struct output *output, const struct snapshot *snapshot, struct error *error)
{
    if (output->format == OUTPUT_CSV && !output->started)
        csv_write_header(output->file);
    output->started = true;
    VEC_EACH(vm, &snapshot->vms) {
        if (output->format == OUTPUT_JSON)
            json_write_vm(output->file, vm);
        else if (output->format == OUTPUT_CSV)
            csv_write_vm(output->file, vm);
        else
            text_write_vm(output->file, vm);
    }
    if (fflush(output->file) != 0 || ferror(output->file))
        return error_errno(error, errno ? errno : EIO, "cannot write the output");
    return 0;
}
