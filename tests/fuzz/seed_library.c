/* Becomes a small shared library with PLT stubs, an inlined function and both kinds of unwind data, as a seed
 * for fuzz_symbols. */
__asm__(".cfi_sections .eh_frame, .debug_frame");

int imported(int value);
int exported(int value);

static int twice(int value)
{
    return imported(imported(value));
}

int exported(int value)
{
    return twice(value) + value;
}
