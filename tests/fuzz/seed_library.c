/* Becomes a small shared library with PLT stubs and both kinds of unwind data, as a seed for fuzz_symbols. */
__asm__(".cfi_sections .eh_frame, .debug_frame");

int imported(int value);
int exported(int value);

int exported(int value)
{
    return imported(imported(value)) + value;
}
