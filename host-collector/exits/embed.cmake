# Writes OUTPUT, a C file that holds the bytes of INPUT, or none if INPUT is empty.
if(INPUT)
    file(READ ${INPUT} digits HEX)
    string(REGEX REPLACE "(..)" "0x\\1," items "${digits}")
endif()
file(WRITE ${OUTPUT} "#include <stddef.h>
_Alignas(8) const unsigned char exits_object[] = {${items}0};
const size_t exits_object_size = sizeof exits_object - 1;
")
