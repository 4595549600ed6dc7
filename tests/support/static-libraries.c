/*
 * static-libraries: uses libelf, libdw and libbpf in one static program. It looks up main in its own symbols,
 * line table and unwind information, and prints the names of the function and the file.
 */
#include <bpf/libbpf.h>
#include <elfutils/libdwfl.h>
#include <stdio.h>
#include <stdlib.h>

#define PROGRAM "/proc/self/exe"

int main(void)
{
    static const Dwfl_Callbacks callbacks = {.find_debuginfo = dwfl_standard_find_debuginfo};
    Dwfl *dwfl = dwfl_begin(&callbacks);
    Dwfl_Module *module = dwfl_report_elf(dwfl, "self", PROGRAM, -1, 0, false);
    dwfl_report_end(dwfl, NULL, NULL);

    Dwarf_Addr address = (uintptr_t)main, bias = 0;
    const char *function = dwfl_module_addrname(module, address);
    const char *file = dwfl_lineinfo(dwfl_module_getsrc(module, address), NULL, NULL, NULL, NULL, NULL);
    Dwarf_CFI *cfi = dwfl_module_eh_cfi(module, &bias);
    Dwarf_Frame *frame = NULL;
    if (!function || !file || dwarf_cfi_addrframe(cfi, address - bias, &frame) != 0) {
        fprintf(stderr, "static-libraries: %s\n", dwfl_errmsg(-1));
        return 1;
    }
    printf("%s %s\n", function, file);
    free(frame);
    dwfl_end(dwfl);

    /* libbpf reads the file with libelf, and finds that it is not a BPF object. */
    libbpf_set_print(NULL);
    return bpf_object__open_file(PROGRAM, NULL) ? 1 : 0;
}
