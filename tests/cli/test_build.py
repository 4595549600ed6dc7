"""The build, with other distributions' libraries. `./dev debian13` tries a whole one."""

import shutil

import pytest

from programs import OPTIMISED, REPOSITORY, run


def configure(folder, *options, check=True):
    return run("cmake", "-S", REPOSITORY, "-B", folder / "build", "-G", "Ninja", *options, check=check)


def test_libelf_libdw_and_libbpf_work_in_a_static_program():
    program = OPTIMISED / "tests/static-libraries"
    assert "INTERP" not in run("readelf", "--program-headers", program).stdout
    function, file = run(program).stdout.split()
    assert function == "main" and file.endswith("tests/support/static-libraries.c")


def test_demangle_h_may_be_where_rhel_has_it(tmp_path):
    """RHEL and Fedora have no folder libiberty/, but its headers beside the others."""
    include = shutil.copytree("/usr/include/libiberty", tmp_path / "prefix/include")
    configure(tmp_path, f"-DCMAKE_PREFIX_PATH={include.parent}")
    run("ninja", "-C", tmp_path / "build", "guest-agent/symbols/CMakeFiles/symbols.dir/demangle.c.o")
    headers = run("ninja", "-C", tmp_path / "build", "-t", "deps").stdout
    assert f"{include}/demangle.h" in headers and "/libiberty/" not in headers


@pytest.mark.parametrize("version, says", [(None, "is older than 0.6."), ((0, 8), "is 0.8."), ((1, 0), None)])
def test_a_libbpf_before_1_0_is_refused_by_cmake(tmp_path, version, says):
    headers = tmp_path / "prefix/include/bpf"
    headers.mkdir(parents=True)
    (headers / "libbpf.h").touch()
    if version:
        (headers / "libbpf_version.h").write_text("#define LIBBPF_MAJOR_VERSION %d\n"
                                                  "#define LIBBPF_MINOR_VERSION %d\n" % version)
    result = configure(tmp_path, f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix", check=not says)
    if says:
        message = " ".join(result.stderr.split())
        assert result.status != 0 and "libbpf 1.0 or later is needed" in message and says in message
