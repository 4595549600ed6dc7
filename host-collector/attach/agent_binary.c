#include "attach/agent_binary.h"

#include <errno.h>
#include <gelf.h>
#include <sha2.h>
#include <unistd.h>
#include <zlib.h>

#include "attach/installed.h"
#include "base/file.h"
#include "base/text.h"

enum {
    BINARY_MAX = 60 << 20,
    GZIP_WINDOW_BITS = 16 + MAX_WBITS,
    DEFLATE_MEMORY_LEVEL = 8,
};

static int check_program(struct agent_binary *binary, Elf *elf, struct error *error)
{
    GElf_Ehdr header;
    size_t segments;
    if (!gelf_getehdr(elf, &header) || elf_getphdrnum(elf, &segments) < 0 || !segments)
        return error_set(error, "%s is not a program", binary->path);
    for (size_t i = 0; i < segments; i++) {
        GElf_Phdr segment;
        if (gelf_getphdr(elf, (int)i, &segment) && segment.p_type == PT_INTERP)
            return error_set(error,
                             "%s is linked dynamically, so a guest may lack its libraries; name a static one "
                             "with --agent-binary",
                             binary->path);
    }
    if (header.e_machine != EM_X86_64 && header.e_machine != EM_AARCH64)
        return error_set(error, "%s is for neither x86-64 nor arm64", binary->path);
    binary->machine = header.e_machine == EM_X86_64 ? "x86_64" : "aarch64";
    return 0;
}

int agent_binary_load(struct agent_binary *binary, const char *path, struct error *error)
{
    if (path) {
        TEXT_COPY(binary->path, path);
    } else if (installed_program("vmperf-agent", binary->path, error) < 0) {
        TEXT_APPEND(error->text, "; name one with --agent-binary");
        return -1;
    }
    if (file_read_all(&binary->bytes, BINARY_MAX, "%s", binary->path) < 0)
        return error_errno(error, errno, "%s", binary->path);
    elf_version(EV_CURRENT);
    Elf *elf = elf_memory((char *)binary->bytes.items, binary->bytes.count);
    int result = check_program(binary, elf, error);
    elf_end(elf);
    return result;
}

void agent_binary_deinit(struct agent_binary *binary)
{
    VEC_FREE(&binary->bytes);
}

void agent_binary_hash(const struct agent_binary *binary, char text[SHA256_TEXT_SIZE])
{
    SHA256Data(binary->bytes.items, binary->bytes.count, text);
}

int agent_binary_compress(const struct agent_binary *binary, byte_vec *compressed, struct error *error)
{
    z_stream stream = {.next_in = binary->bytes.items, .avail_in = (uInt)binary->bytes.count};
    if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS, DEFLATE_MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        return error_set(error, "zlib cannot start");
    stream.avail_out = (uInt)deflateBound(&stream, stream.avail_in);
    stream.next_out = VEC_RESERVE(compressed, stream.avail_out);
    int status = deflate(&stream, Z_FINISH);
    compressed->count = stream.total_out;
    deflateEnd(&stream);
    return status == Z_STREAM_END ? 0 : error_set(error, "zlib cannot compress %s", binary->path);
}
